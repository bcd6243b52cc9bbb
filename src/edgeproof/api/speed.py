"""Measuring a model, and comparing two measurements."""

from pathlib import Path

from edgeproof.config import schema
from edgeproof.config.load import from_options
from edgeproof.errors import EdgeproofError, explaining_os_errors
from edgeproof.results.bench import BenchResult
from edgeproof.results.preflight import PreflightResult
from edgeproof.results.reading import as_study
from edgeproof.results.record import Result
from edgeproof.results.study import CompareResult
from edgeproof.verdicts import compare as comparing
from edgeproof.verdicts.judge import judge


@explaining_os_errors()
def bench(
    model: str | Path,
    *,
    unquantized: str | Path | None = None,
    text: str | Path | None = None,
    quality: bool = True,
    memory_mb: int | str | None = None,
    **settings: object,
) -> BenchResult:
    """Compare configurations of one model on this machine. `settings` are the keys of a benchmark in params.yaml."""
    from edgeproof.bench.benchmark import run_benchmark
    from edgeproof.bench.deployment import deploy
    from edgeproof.bench.plan import check_size
    from edgeproof.bench.weights import score_on_this_machine
    from edgeproof.llama.native import Build
    from edgeproof.models.locate import find_gguf
    from edgeproof.models.quantize import stored_weight_type

    benchmark = from_options(schema.Benchmark, settings)
    if benchmark.models or benchmark.targets or benchmark.build:
        raise EdgeproofError("`models`, `targets` and `build` name entries of a study, and need one.")
    target = from_options(schema.TargetSettings, {"memory_mb": memory_mb})
    check_size(benchmark, 1)
    path = find_gguf(str(model))
    models, text_path = {stored_weight_type(path): path}, str(text) if text else None
    limits = schema.Quality() if quality else schema.Quality(tokens=0)
    scores = None
    if unquantized and quality:
        scores = score_on_this_machine(models, find_gguf(str(unquantized)), text_path, limits.weight_tokens)
    with deploy(target, models, {schema.INSTALLED: Build()}, text_path, benchmark.timeout) as deployment:
        return judge(
            run_benchmark(deployment, benchmark, limits, weight_scores=scores).replace(model=path.stem)
        )


@explaining_os_errors()
def preflight(model: str | Path, **settings: object) -> PreflightResult:
    """Predict a model's placement on a Hexagon NPU. `settings` are the keys of `preflight` in params.yaml."""
    from edgeproof.bench.preflight import run_preflight
    from edgeproof.models.locate import find_gguf
    from edgeproof.models.quantize import stored_weight_type

    checked = from_options(schema.Preflight, settings)
    path = find_gguf(str(model))
    return run_preflight({stored_weight_type(path): path}, checked).replace(model=path.stem)


@explaining_os_errors()
def compare(
    old: str | Path | Result,
    new: str | Path | Result,
    *,
    threshold: float = 0.1,
    noise: float = 0.1,
    quality_threshold: float = comparing.QUALITY_THRESHOLD,
) -> CompareResult:
    """What got worse. Each side is a study folder, a result file, a git revision, or a result of this API."""
    from edgeproof.pipeline.current import open_current, open_reported

    before = as_study(old) if isinstance(old, Result) else open_reported(str(old))
    after = as_study(new) if isinstance(new, Result) else open_current(str(new))
    return comparing.compare(before, after, threshold, noise, quality_threshold)
