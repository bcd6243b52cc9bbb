"""Measures the cost of generating text through Engine.java. It needs a JDK.

streaming   compares the rate at which Java receives tokens with the runner's decode rate. The two take turns.
cancelling  times how long a cancel takes to return, in units of the step of work that it interrupts.
"""

import math
import random
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import fmean, median

from common import ROOT, argument_parser, local_deployment, run, size, smollm2, verdict

from edgeproof.bench.deployment import Deployment
from edgeproof.bench.replicate import balanced_rounds
from edgeproof.bench.runner import Runner
from edgeproof.llama.native import NATIVE, Build
from edgeproof.verdicts import intervals

CONTEXT, PROMPT_TOKENS = 4096, 25  # As in Streaming.java.
TOKENS = size(24, short=2)
PROCESSES = size(16, short=2)
ROUNDS = size(8, short=2)
CANCELS = size(10, short=1)
MICRO_BATCH_TOKENS = size(512, short=8)
# How many times Streaming.java repeats its prompt. With 150, prefill is still running when the cancel comes.
PROMPT_REPEATS = {"decode": 1, "prefill": 150}
RNG = random.Random(0)
AskJava = Callable[[str], float]  # Sends Streaming.java a line, and returns the seconds that it answers.


@contextmanager
def java_and_runner(deployment: Deployment, classes: str) -> Iterator[tuple[AskJava, Runner]]:
    """Two fresh processes, each with the model loaded."""
    library_folder = Build().make("edgeproof-jni")
    command = ["java", f"-Djava.library.path={library_folder}", "-cp", classes, "Streaming", smollm2()]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as java,
        deployment.start(deployment.baseline("q4_0"), CONTEXT) as runner,
    ):

        def ask_java(line: str) -> float:
            print(line, file=java.stdin, flush=True)
            return float(java.stdout.readline())

        yield ask_java, runner


def log_of_java_over_runner(ask_java: AskJava, runner: Runner) -> float:
    timers = {
        "java": lambda: ask_java(f"decode {TOKENS}"),
        "runner": lambda: runner.ask(f"decode-at {PROMPT_TOKENS} {TOKENS}")["seconds"],
    }
    for timer in timers.values():
        timer()  # A warm-up.
    log_seconds = {name: [] for name in timers}
    for name in balanced_rounds(list(timers), ROUNDS, RNG):
        log_seconds[name].append(math.log(timers[name]()))
    return fmean(log_seconds["runner"]) - fmean(log_seconds["java"])


def streaming(deployment: Deployment, classes: str) -> None:
    log_ratios = []
    for _ in range(PROCESSES):
        with java_and_runner(deployment, classes) as (ask_java, runner):
            log_ratios.append(log_of_java_over_runner(ask_java, runner))
    ratio, low, high = intervals.interval(log_ratios)
    verdict(f"Java's streaming over the runner's decode rate ({low:.3f} to {high:.3f})", ratio, least=0.98)


def cancelling(deployment: Deployment, classes: str) -> None:
    with java_and_runner(deployment, classes) as (ask_java, runner):
        # A step is one token in decode, and one micro-batch in prefill.
        step_seconds = {
            "decode": median(ask_java(f"decode {TOKENS}") for _ in range(5)) / TOKENS,
            "prefill": min(runner.ask(f"prefill {MICRO_BATCH_TOKENS}")["seconds"] for _ in range(2)),
        }
        for phase, step in step_seconds.items():
            delays_ms = [RNG.randrange(200, 900) for _ in range(CANCELS)]
            waits = [ask_java(f"cancel {PROMPT_REPEATS[phase]} {delay}") / step for delay in delays_ms]
            what = f"the longest cancel in {phase}, in steps of {step * 1000:.0f} ms (median {median(waits):.2f})"
            verdict(what, max(waits), most=1)


def main() -> None:
    arguments = argument_parser(__doc__, parts=[streaming, cancelling]).parse_args()
    with tempfile.TemporaryDirectory() as classes, local_deployment() as deployment:
        run(["javac", "-d", classes, *NATIVE.glob("bindings/*.java"), ROOT / "benchmarks/Streaming.java"])
        for part in arguments.parts:
            part(deployment, classes)


if __name__ == "__main__":
    main()
