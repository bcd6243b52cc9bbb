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

from common import run_parts, smollm2
from llama_tools import llama_bench

from edgeproof.bench.replicate import balanced_rounds
from edgeproof.bench.rig import Rig
from edgeproof.bench.runner import Runner
from edgeproof.config.axes import Configuration
from edgeproof.verdicts import intervals

DEPTH, BLOCK, GENERATION = 2048, 8, 256
TYPES = ("f16", "q8_0")
FILL_SECONDS = 10  # About what llama-bench spends on filling the context before it times anything.
RNG = random.Random(0)


@contextmanager
def deep_runners(rig: Rig, depth: int = DEPTH) -> Iterator[dict[str, Runner]]:
    with ExitStack() as stack:
        runners = {}
        for kv in TYPES:
            configuration = Configuration("q4_0", "installed", kv=kv, threads=rig.cores)
            runners[kv] = stack.enter_context(rig.start(configuration, DEPTH + GENERATION + 4))
            rig.deepen(runners[kv], configuration, depth)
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


def back_to_back(rig: Rig, order: Sequence[str]) -> float:
    options = ("-p", 0, "-n", 16, "-d", DEPTH, "-r", 3)
    rates = {
        kv: llama_bench(smollm2(), rig.cores, "-ctk", kv, "-ctv", kv, *options)[0]["avg_ts"] for kv in order
    }
    return math.log(rates["q8_0"] / rates["f16"])


def orders(rounds: int) -> list[Sequence[str]]:
    return [TYPES[::-1] if turn % 2 else TYPES for turn in range(rounds)]


def show(name: str, logs: Sequence[float]) -> None:
    ratio, low, high = intervals.interval(logs)
    singles = f"{math.exp(min(logs)):.2f} to {math.exp(max(logs)):.2f}, deviation {stdev(logs):.1%}"
    print(f"{name}: {ratio:.3f} ({low:.3f} to {high:.3f}); {len(logs)} single rounds {singles}", flush=True)


def prediction(rig: Rig, rounds: int = 32) -> None:
    """Blocks run before and after the generations: at the depth where those start, and at their mean depth."""
    middle = DEPTH + (GENERATION - BLOCK) // 2
    blocks, generations = defaultdict(list), []
    for order in orders(rounds):
        with deep_runners(rig) as starting, deep_runners(rig, middle) as halfway:
            places = {DEPTH: starting, middle: halfway}
            before = {depth: interleaved(runners) for depth, runners in places.items()}
            generations.append(log_ratio(starting, GENERATION, order))
            for depth, runners in places.items():
                blocks[depth].append((before[depth] + interleaved(runners)) / 2)
    show(f"{GENERATION}-token generations", generations)
    for depth, logs in blocks.items():
        show(f"{BLOCK}-token blocks at depth {depth}", logs)
        show("  over the generations", [a - b for a, b in zip(logs, generations, strict=True)])


def methods(rig: Rig, rounds: int = 16) -> None:
    """Every method runs once in each round, so that all meet the same machine."""
    ours, apart, theirs = [], [], []
    for order in orders(rounds):
        with deep_runners(rig) as runners:
            ours.append(interleaved(runners))
            apart.append(log_ratio(runners, 48, order, gap=FILL_SECONDS))
        theirs.append(back_to_back(rig, order))
    show("our loop, interleaved", ours)
    show("our loop, on llama-bench's schedule", apart)
    show("llama-bench, back to back", theirs)
    show("interleaved over llama-bench", [a - b for a, b in zip(ours, theirs, strict=True)])


run_parts(prediction, methods)
