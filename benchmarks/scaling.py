"""Measures how the time of two commands grows with the size of a study. Twice the models should take twice as long.

planning   times `edgeproof run --dry-run`.
rendering  times `edgeproof report`, on copies of one stored benchmark under different names.
"""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path

from common import EDGEPROOF, ROOT, argument_parser, run, size, smollm2, verdict

MODEL_COUNTS = size((5, 25, 50), short=(1, 2))
BENCHMARKS = size(5, short=1)
CELLS_PER_BENCHMARK = 8
PLANNING_REPEATS = size(2, short=1)


def seconds_to_plan(models: int, folder: Path) -> float:
    params = {
        "models": {f"m{index}": {"source": str(smollm2())} for index in range(models)},
        "benchmarks": {f"b{index}": {"mode": "cpu", "seed": index} for index in range(BENCHMARKS)},
    }
    (folder / "params.yaml").write_text(json.dumps(params))
    return min(run([*EDGEPROOF, "run", "--dry-run"], folder).seconds for _ in range(PLANNING_REPEATS))


def seconds_to_render(models: int, folder: Path) -> float:
    study = json.loads((ROOT / "tests/formats/v1/results.json").read_text())
    stored = next(result for result in study["results"] if result.get("benchmark") == "kv-cache")
    stored["cells"] = [cell for cell in stored["cells"] if cell["status"] == "ok"]
    study["results"] = [
        stored | {"model": f"m{model}", "benchmark": f"b{benchmark}"}
        for model in range(models)
        for benchmark in range(BENCHMARKS)
    ]
    (folder / "copies.json").write_text(json.dumps(study))
    return run([*EDGEPROOF, "report", "copies.json", "-o", "reports"], folder).seconds


def show_growth(name: str, seconds_for: Callable[[int, Path], float]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        seconds = {models: seconds_for(models, Path(folder)) for models in MODEL_COUNTS}
    times = ", ".join(
        f"{took:.1f} s for {models * BENCHMARKS * CELLS_PER_BENCHMARK} cells"
        for models, took in seconds.items()
    )
    half, whole = MODEL_COUNTS[-2:]
    verdict(f"{name}, {whole} models over {half} ({times})", seconds[whole] / seconds[half], most=2.3)


def planning() -> None:
    show_growth("planning", seconds_to_plan)


def rendering() -> None:
    show_growth("rendering", seconds_to_render)


def main() -> None:
    for part in argument_parser(__doc__, parts=[planning, rendering]).parse_args().parts:
        part()


if __name__ == "__main__":
    main()
