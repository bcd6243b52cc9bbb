"""Our rates over llama-bench's: the same libraries, fresh processes, alternated."""

import math
from statistics import fmean

from common import local_deployment, smollm2, verdict
from llama_tools import llama_bench

from edgeproof.bench.deployment import Deployment
from edgeproof.config.axes import Configuration
from edgeproof.verdicts import intervals

PAIRS, REPEATS = 48, 3
WORKS = {"prefill": (128, ("-p", 128, "-n", 0)), "decode": (32, ("-p", 0, "-n", 32))}


def ours(deployment: Deployment, phase: str) -> float:
    tokens = WORKS[phase][0]
    with deployment.start(Configuration("q4_0", "installed", threads=deployment.cores), tokens + 4) as runner:
        seconds = [runner.ask(f"{phase} {tokens}")["seconds"] for _ in range(REPEATS + 1)]
    return intervals.log_rate(tokens, seconds[1:])


def theirs(deployment: Deployment, phase: str) -> float:
    (row,) = llama_bench(smollm2(), deployment.cores, "-r", REPEATS, *WORKS[phase][1])
    return fmean(map(math.log, row["samples_ts"]))


with local_deployment() as deployment:
    for phase in WORKS:
        logs = []
        for pair in range(PAIRS):
            rates = {
                side: side(deployment, phase) for side in ((ours, theirs) if pair % 2 else (theirs, ours))
            }
            logs.append(rates[ours] - rates[theirs])
        ratio, low, high = intervals.interval(logs)
        verdict(f"{phase}, ours over llama-bench ({low:.3f} to {high:.3f})", ratio, least=0.98)
