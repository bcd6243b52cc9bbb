"""Whether short blocks predict a real generation, and why llama-bench's q8_0 over F16 scatters more than ours.

The KV type that goes first alternates between rounds, so that order is not mistaken for type.
"""

import math
import random
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from statistics import stdev

from common import run_parts, smollm2, verdict
from llama_tools import llama_bench

from edgeproof.bench.deployment import Deployment
from edgeproof.bench.replicate import balanced_rounds
from edgeproof.bench.runner import Runner
from edgeproof.config.axes import Configuration
from edgeproof.config.work import Work
from edgeproof.verdicts import intervals

DEPTH, BLOCK, GENERATION = 2048, 8, 256
TYPES = ("f16", "q8_0")
FILL_SECONDS = 10  # About what llama-bench spends on filling the context before it times anything.
RNG = random.Random(0)


@contextmanager
def deep_runners(deployment: Deployment, depth: int = DEPTH) -> Iterator[dict[str, Runner]]:
    with ExitStack() as stack:
        runners = {}
        for kv in TYPES:
            configuration = Configuration("q4_0", "installed", kv=kv, threads=deployment.cores)
            runners[kv] = stack.enter_context(deployment.start(configuration, DEPTH + GENERATION + 4))
            deployment.deepen(runners[kv], configuration, depth)
            runners[kv].ask("decode 4")
        yield runners


def log_ratio(runners: dict[str, Runner], tokens: int, order: Iterable[str], gap: float = 0) -> float:
    """q8_0 over F16, with `gap` seconds of prefill before each block."""
    seconds = defaultdict(list)
    for kv in order:
        busy_until = time.monotonic() + gap
        while time.monotonic() < busy_until:
            runners[kv].ask("prefill 32")
        seconds[kv].append(runners[kv].ask(f"decode {tokens}")["seconds"])
    return intervals.log_rate(tokens, seconds["q8_0"]) - intervals.log_rate(tokens, seconds["f16"])


def interleaved(runners: dict[str, Runner]) -> float:
    return log_ratio(runners, BLOCK, balanced_rounds(TYPES, 4, RNG))


def back_to_back(deployment: Deployment, order: Sequence[str]) -> float:
    options = ("-p", 0, "-n", 16, "-d", DEPTH, "-r", 3)
    rates = {
        kv: llama_bench(smollm2(), deployment.cores, "-ctk", kv, "-ctv", kv, *options)[0]["avg_ts"]
        for kv in order
    }
    return math.log(rates["q8_0"] / rates["f16"])


def orders(rounds: int) -> list[Sequence[str]]:
    return [TYPES[::-1] if turn % 2 else TYPES for turn in range(rounds)]


def show(name: str, logs: Sequence[float]) -> None:
    ratio, low, high = intervals.interval(logs)
    singles = f"{math.exp(min(logs)):.2f} to {math.exp(max(logs)):.2f}, deviation {stdev(logs):.1%}"
    print(f"{name}: {ratio:.3f} ({low:.3f} to {high:.3f}); {len(logs)} single rounds {singles}", flush=True)


def spread(runners: dict[str, Runner]) -> float:
    """As the benchmark does it."""
    depths = {kv: Work("decode", DEPTH, 0, BLOCK).spread(GENERATION, 4) for kv in TYPES}
    seconds = defaultdict(list)
    for kv in balanced_rounds(TYPES, 4, RNG):
        seconds[kv].append(runners[kv].ask(f"decode-at {depths[kv].pop()} {BLOCK}")["seconds"])
    return intervals.log_rate(BLOCK, seconds["q8_0"]) - intervals.log_rate(BLOCK, seconds["f16"])


def generation(runners: dict[str, Runner]) -> float:
    """Every token of both generations. They take turns, or the machine's drift would swamp the ratio."""
    seconds, step = dict.fromkeys(TYPES, 0.0), 30  # With the lead-in, each turn moves 32 tokens on.
    for turn, order in enumerate(orders(GENERATION // 32)):
        for kv in order:
            seconds[kv] += runners[kv].ask(f"decode-at {DEPTH + 32 * turn} {step}")["seconds"]
    return math.log(seconds["f16"] / seconds["q8_0"])


def prediction(deployment: Deployment, rounds: int = 20) -> None:
    at_start, spread_out, generations = [], [], []
    for _ in range(rounds):
        with deep_runners(deployment) as runners:
            at_start.append(interleaved(runners))
            generations.append(generation(runners))
            spread_out.append(spread(runners))
    show(f"{GENERATION}-token generations", generations)
    for name, logs in ((f"blocks at depth {DEPTH}", at_start), ("spread blocks", spread_out)):
        show(name, logs)
        show("  over the generations", [a - b for a, b in zip(logs, generations, strict=True)])
    _, low, high = intervals.interval(spread_out)
    verdict(
        "the generations' ratio, against the spread blocks' interval",
        intervals.interval(generations).ratio,
        low,
        high,
    )


def methods(deployment: Deployment, rounds: int = 16) -> None:
    """Every method runs once in each round, so that all meet the same machine."""
    ours, apart, theirs = [], [], []
    for order in orders(rounds):
        with deep_runners(deployment) as runners:
            ours.append(interleaved(runners))
            apart.append(log_ratio(runners, 48, order, gap=FILL_SECONDS))
        theirs.append(back_to_back(deployment, order))
    show("our loop, interleaved", ours)
    show("our loop, on llama-bench's schedule", apart)
    show("llama-bench, back to back", theirs)
    show("interleaved over llama-bench", [a - b for a, b in zip(ours, theirs, strict=True)])


run_parts(prediction, methods)
