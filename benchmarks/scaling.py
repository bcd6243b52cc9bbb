"""Planning and rendering as a study grows. Rendering reads copies of one stored result, under other names."""

import json
import tempfile
import time
from pathlib import Path

from common import EDGEPROOF, ROOT, smollm2, timed, verdict

from edgeproof.report.render import render
from edgeproof.results.reading import parse_study

SIZES = (5, 25, 50)
BENCHMARKS = 5  # Of 8 cells each, so 40 cells a model.


def planning(models: int, folder: Path) -> float:
    params = {
        "models": {f"m{index}": {"source": str(smollm2())} for index in range(models)},
        "benchmarks": {f"b{index}": {"mode": "cpu", "seed": index} for index in range(BENCHMARKS)},
    }
    (folder / "params.yaml").write_text(json.dumps(params))
    return min(timed([*EDGEPROOF, "run", "--dry-run"], folder) for _ in range(2))


def rendering(models: int, folder: Path) -> float:
    study = json.loads((ROOT / "tests/formats/v1/results.json").read_text())
    stored = next(result for result in study["results"] if result.get("benchmark") == "kv-cache")
    stored = stored | {"cells": [cell for cell in stored["cells"] if cell["status"] == "ok"]}
    copies = [
        stored | {"model": f"m{m}", "benchmark": f"b{b}"} for m in range(models) for b in range(BENCHMARKS)
    ]
    began = time.monotonic()
    render(parse_study(study | {"results": copies}, "copies"), folder / "reports")
    return time.monotonic() - began


with tempfile.TemporaryDirectory() as scratch:
    for step in (planning, rendering):
        seconds = [step(models, Path(scratch)) for models in SIZES]
        sizes = ", ".join(
            f"{took:.1f} s for {40 * models} cells" for took, models in zip(seconds, SIZES, strict=True)
        )
        verdict(f"{step.__name__}, 50 models over 25 ({sizes})", seconds[2] / seconds[1], most=2.3)
