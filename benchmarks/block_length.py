"""Why llama-bench and interleaved blocks disagree on q8_0 over F16, and whether blocks predict a real generation.

Every method is run once in each round, so that all meet the same machine.
"""

import math
import random
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from statistics import fmean, stdev

from common import local_rig, smollm2
from llama_tools import llama_bench

from edgeproof import intervals
from edgeproof.bench.measure import balanced_rounds
from edgeproof.bench.plan import Configuration
from edgeproof.bench.rig import Rig

DEPTH, GENERATION = 2048, 256
TYPES = ("f16", "q8_0")
ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 6


def blocks(rig: Rig, rng: random.Random, tokens: int, rounds: int, gap: float = 0) -> dict[str, float]:
    """With one round, the two types run one after the other, `gap` seconds of prefill apart."""
    seconds = defaultdict(list)
    with ExitStack() as stack:
        runners = {}
        for kv in TYPES:
            configuration = Configuration("q4_0", "installed", kv=kv, threads=rig.cores)
            runners[kv] = stack.enter_context(rig.start(configuration, DEPTH + GENERATION + 4))
            rig.deepen(runners[kv], configuration, DEPTH)
            runners[kv].ask("decode 4")
        for kv in balanced_rounds(TYPES, rounds, rng) if rounds > 1 else TYPES:
            busy_until = time.monotonic() + gap * (kv == TYPES[1])
            while time.monotonic() < busy_until:
                runners[kv].ask("prefill 32")
            seconds[kv].append(runners[kv].ask(f"decode {tokens}")["seconds"])
    return {kv: intervals.log_rate(tokens, seconds[kv]) for kv in TYPES}


def back_to_back(rig: Rig, _rng: random.Random) -> dict[str, float]:
    options = ("-p", 0, "-n", 16, "-d", DEPTH, "-r", 3)
    return {
        kv: math.log(llama_bench(smollm2(), rig.cores, "-ctk", kv, "-ctv", kv, *options)[0]["avg_ts"])
        for kv in TYPES
    }


METHODS = {
    "8-token blocks": lambda rig, rng: blocks(rig, rng, 8, 4),
    "ours, in llama-bench's order": lambda rig, rng: blocks(rig, rng, 48, 1, gap=10),
    f"one {GENERATION}-token generation": lambda rig, rng: blocks(rig, rng, GENERATION, 1),
    "llama-bench, back to back": back_to_back,
}

with local_rig() as rig:
    rng, seen = random.Random(0), defaultdict(list)
    for _ in range(ROUNDS):
        for name in rng.sample(list(METHODS), len(METHODS)):
            seen[name].append(METHODS[name](rig, rng))
    for name, rounds in seen.items():
        logs = [rates["q8_0"] - rates["f16"] for rates in rounds]
        ratio, low, high = intervals.interval(logs)
        rates = ", ".join(
            f"{kv} {math.exp(fmean(r[kv] for r in rounds)):.1f} ± {stdev(r[kv] for r in rounds):.0%}"
            for kv in TYPES
        )
        singles = " ".join(f"{math.exp(log):.2f}" for log in logs)
        print(f"{name}: {ratio:.3f} ({low:.3f} to {high:.3f}); tokens/s {rates}; single rounds {singles}")
