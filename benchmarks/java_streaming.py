"""Streaming through Engine.java against the runner's decode rate, and how soon a cancel returns."""

import math
import random
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import fmean, median

from common import ROOT, local_deployment, smollm2, verdict

from edgeproof.bench.replicate import balanced_rounds
from edgeproof.llama.native import NATIVE, Build
from edgeproof.verdicts import intervals

TOKENS, PROMPT_TOKENS, PROCESSES, CANCELS = 24, 25, 16, 10
RNG = random.Random(0)


@contextmanager
def java(classes: str) -> Iterator[Callable[[str], float]]:
    def ask(line: str) -> float:
        print(line, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    command = [
        "java",
        f"-Djava.library.path={Build().make('edgeproof-jni')}",
        "-cp",
        classes,
        "Streaming",
        smollm2(),
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield ask


def log_ratio(sides: dict[str, Callable[[], float]]) -> float:
    """Java's rate over the runner's, after a warm-up of each."""
    logs = {name: [] for name in sides}
    for name in [*sides, *balanced_rounds(list(sides), 8, RNG)]:
        logs[name].append(math.log(sides[name]()))
    return fmean(logs["runner"][1:]) - fmean(logs["java"][1:])


with tempfile.TemporaryDirectory() as classes, local_deployment() as deployment:
    subprocess.run(
        ["javac", "-d", classes, *NATIVE.glob("bindings/*.java"), ROOT / "benchmarks/Streaming.java"],
        check=True,
    )
    ratios = []
    for _ in range(PROCESSES):
        with java(classes) as ask, deployment.start(deployment.baseline("q4_0"), 4096) as runner:
            ratios.append(
                log_ratio(
                    {
                        "java": lambda: ask(f"decode {TOKENS}"),
                        "runner": lambda: runner.ask(f"decode-at {PROMPT_TOKENS} {TOKENS}")["seconds"],
                    }
                )
            )
    ratio, low, high = intervals.interval(ratios)
    verdict(f"Java's streaming over the runner's decode rate ({low:.3f} to {high:.3f})", ratio, least=0.98)
    with java(classes) as ask, deployment.start(deployment.baseline("q4_0"), 4096) as runner:
        token = median(ask(f"decode {TOKENS}") for _ in range(5)) / TOKENS
        micro_batch = min(runner.ask("prefill 512")["seconds"] for _ in range(2))
        for phase, repeats, unit in (("decode", 1, token), ("prefill", 150, micro_batch)):
            waits = [ask(f"cancel {repeats} {RNG.randrange(200, 900)}") for _ in range(CANCELS)]
            what = f"the longest cancel in {phase}, over a step's {unit * 1000:.0f} ms (median {median(waits) / unit:.2f})"
            verdict(what, max(waits) / unit, most=1)
