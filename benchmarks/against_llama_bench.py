"""Measures our prefill and decode rates as a ratio to llama-bench's.

Both use the same llama.cpp libraries. They run in pairs of fresh processes, and take turns to go first.
"""

import math
from statistics import fmean

from common import argument_parser, local_deployment, size, smollm2, verdict
from llama_tools import llama_bench

from edgeproof.bench.deployment import Deployment
from edgeproof.config.axes import Configuration
from edgeproof.verdicts import intervals

PAIRS = size(48, short=2)
REPEATS = size(3, short=1)
TOKENS = size({"prefill": 128, "decode": 32}, short={"prefill": 8, "decode": 2})


def our_log_rate(deployment: Deployment, phase: str) -> float:
    tokens = TOKENS[phase]
    with deployment.start(Configuration("q4_0", "installed", threads=deployment.cores), tokens + 4) as runner:
        runner.ask(f"{phase} {tokens}")  # A warm-up, which llama-bench also has.
        seconds = [runner.ask(f"{phase} {tokens}")["seconds"] for _ in range(REPEATS)]
    return intervals.log_rate(tokens, seconds)


def their_log_rate(deployment: Deployment, phase: str) -> float:
    prompt, output = (TOKENS[phase], 0) if phase == "prefill" else (0, TOKENS[phase])
    (row,) = llama_bench(smollm2(), deployment.cores, "-r", REPEATS, "-p", prompt, "-n", output)
    return fmean(map(math.log, row["samples_ts"]))


def compare(deployment: Deployment, phase: str) -> None:
    log_ratios = []
    for pair in range(PAIRS):
        if pair % 2:
            ours = our_log_rate(deployment, phase)
            theirs = their_log_rate(deployment, phase)
        else:
            theirs = their_log_rate(deployment, phase)
            ours = our_log_rate(deployment, phase)
        log_ratios.append(ours - theirs)
    ratio, low, high = intervals.interval(log_ratios)
    verdict(f"{phase}, ours over llama-bench ({low:.3f} to {high:.3f})", ratio, least=0.98)


def main() -> None:
    argument_parser(__doc__).parse_args()
    with local_deployment() as deployment:
        for phase in TOKENS:
            compare(deployment, phase)


if __name__ == "__main__":
    main()
