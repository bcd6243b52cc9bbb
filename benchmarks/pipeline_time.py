"""Measures how long the default study takes under each engine, and how long `edgeproof --help` takes.

edgeproof_run  times `edgeproof run` in a new study folder, and then again when there is nothing to do.
dvc_repro      does the same with `dvc repro`.
help_text      times `edgeproof --help`.

Each study starts with empty caches, so its time includes the downloads and the compiling. A short run uses a small
study and the usual caches.
"""

import json
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from common import EDGEPROOF, GPT2, SHORT, argument_parser, empty_caches, run, size, smollm2, verdict

RERUNS = size(5, short=1)
HELP_RUNS = size(9, short=1)


def small_study() -> dict:
    """One job for each stage of the pipeline."""
    benchmark = {"mode": "cpu", "kv": "f16", "phase": "decode", "depth": 0, "span": 0, "block_tokens": 1}
    return {
        "models": {"smollm2": {"source": str(smollm2())}},
        "checks": {"gpt2": {"tokenizer": GPT2, "model": "llama.cpp:gpt-2", "hunt_seconds": 0.5, "shards": 1}},
        "benchmarks": {"decode": benchmark | {"seconds": 0}},
        "quality": {"tokens": 0},
    }


def count_failed_cells(study: Path) -> int:
    results = json.loads((study / "reports/results.json").read_text())["results"]
    statuses = [cell["status"] for result in results for cell in result.get("cells", [])]
    if "ok" not in statuses:
        raise RuntimeError(f"The study in {study} measured nothing.")
    return sum(status not in ("ok", "unavailable") for status in statuses)


def time_study(engine: str, command: Sequence[object], folder: Path, use_caches: bool) -> None:
    study = folder / "default study"
    # dvc.yaml finds edgeproof on PATH.
    variables = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    if not use_caches:
        variables |= empty_caches(folder / "caches")
    run([*EDGEPROOF, "init", study], variables=variables)
    if SHORT:
        (study / "params.yaml").write_text(json.dumps(small_study()))
    first_run = run(command, study, variables=variables)
    verdict(f"{engine}: minutes for the study", first_run.seconds / 60, most=10)
    verdict(f"{engine}: cells that failed to run", count_failed_cells(study), most=0)
    reruns = [run(command, study, variables=variables).seconds for _ in range(RERUNS)]
    verdict(f"{engine}: seconds for a rerun with nothing to do", median(reruns), most=5)


def edgeproof_run(folder: Path, use_caches: bool) -> None:
    time_study("edgeproof run", [*EDGEPROOF, "run"], folder, use_caches)


def dvc_repro(folder: Path, use_caches: bool) -> None:
    time_study("dvc repro", [sys.executable, "-m", "dvc", "repro"], folder, use_caches)


def help_text(_folder: Path, _use_caches: bool) -> None:
    seconds = [run([*EDGEPROOF, "--help"]).seconds for _ in range(HELP_RUNS)]
    verdict("seconds for --help", median(seconds), most=0.3)


def main() -> None:
    parser = argument_parser(__doc__, parts=[edgeproof_run, dvc_repro, help_text])
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="put the studies here, and leave them")
    parser.add_argument("--use-caches", action="store_true", help="reuse earlier downloads and builds")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parent = Path(arguments.keep or scratch).absolute()
        for part in arguments.parts:
            part(parent / part.__name__, arguments.use_caches or SHORT)


if __name__ == "__main__":
    main()
