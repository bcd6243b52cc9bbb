"""Searching for the configuration to ship."""

import os
from collections.abc import Sequence
from pathlib import Path

from edgeproof.api.places import build_named, target_named
from edgeproof.bench.deployment import deploy
from edgeproof.bench.plan import shape_value
from edgeproof.bench.tuning import tuner
from edgeproof.config import schema
from edgeproof.config.load import from_options
from edgeproof.errors import EdgeproofError, explaining_os_errors
from edgeproof.llama.gguf_header import read_runnable
from edgeproof.models.locate import find_gguf
from edgeproof.models.quantize import stored_weight_type
from edgeproof.results.bench import RecommendResult
from edgeproof.system.files import Json, write_text
from edgeproof.verdicts.judge import judge
from edgeproof.wording.flags import engine_file

CONTEXT_STEP = 256  # llama.cpp rounds up to this anyway.


def _shape(path: Path) -> tuple[object, ...]:
    metadata = read_runnable(path)
    sizes = (shape_value(metadata, key) for key in ("block_count", "embedding_length"))
    return metadata.get("general.architecture"), len(metadata.get("tokenizer.ggml.tokens", [])), *sizes


def _by_weights(models: Sequence[str | Path]) -> dict[str, Path]:
    paths = list(dict.fromkeys(find_gguf(str(model)).absolute() for model in models))
    found: dict[str, Path] = {}
    for path in paths:
        if _shape(path) != _shape(paths[0]):
            raise EdgeproofError(
                f"{paths[0].name} and {path.name} are not weight types of one model. Tune each by itself."
            )
        if (other := found.setdefault(weights := stored_weight_type(path), path)) != path:
            raise EdgeproofError(
                f"{other.name} and {path.name} both have {weights} weights. `edgeproof upgrade` compares two such files."
            )
    return found


def _taken(options: Json, section: type[schema.Settings]) -> Json:
    return {key: options.pop(key) for key in section.model_fields if key in options}


def _workload(prompt: int | str, output: int | str, options: Json) -> schema.Workload:
    sizes = from_options(schema.Benchmark, {"prompt": [prompt], "output": output})
    needed = sizes.prompt[0] + sizes.output
    settings = {
        "prompt_tokens": sizes.prompt[0],
        "output_tokens": sizes.output,
        "context": min(-(-needed // CONTEXT_STEP) * CONTEXT_STEP, schema.MAX_TOKENS),
        "search": from_options(schema.Space, _taken(options, schema.Space)),
    }
    return from_options(schema.Workload, settings | options)


def _write_conf(advice: RecommendResult, model: Path, conf: Path) -> None:
    """It names the model's folder, so that it loads from wherever it is put."""
    write_text(conf, engine_file(advice, os.path.relpath(model.parent.resolve(), conf.parent.resolve())))


@explaining_os_errors()
def tune(
    *models: str | Path,
    prompt: int | str,
    output: int | str,
    unquantized: str | Path | None = None,
    target: str | None = None,
    build: str | Path | None = None,
    text: str | Path | None = None,
    conf: str | Path | None = None,
    **settings: object,
) -> RecommendResult:
    """`models` are weight types of one model. `settings` are the keys of `workload`, its `search`, and `quality`."""
    if not models:
        raise EdgeproofError("Name a model to tune.")
    if conf and Path(conf).suffix != ".conf":
        raise EdgeproofError(
            f"{conf}: the engine knows a file of settings by its name, which must end in .conf."
        )
    options = {key: value for key, value in settings.items() if value is not None}
    limits = from_options(schema.Quality, _taken(options, schema.Quality))
    workload, place = _workload(prompt, output, options), target_named(target)
    competing, loaded = _by_weights(models), _by_weights([*models, *filter(None, [unquantized])])
    reference = next(iter(loaded.keys() - competing.keys()), None)
    builds = {Path(build or place.build).name or "build": build_named(build or place.build)}
    with deploy(place, loaded, builds, str(text) if text else None, workload.timeout) as deployment:
        seconds = workload.seconds if "seconds" in options else None
        measured = tuner.tune(deployment, workload, limits, seconds=seconds, reference_weights=reference)
    named = measured.replace(model=next(iter(competing.values())).stem, target=target or "local")
    advice = judge(named.with_model_paths(competing))
    if conf and advice.winner:
        _write_conf(advice, competing[advice.winner.configuration.weights], Path(conf))
    return advice
