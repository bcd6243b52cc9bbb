"""Measures the decode rate with a q8_0 KV cache over that with F16 in several ways, to test how we time it.

A block is a few tokens that are decoded and timed together. The KV types take turns to go first.

prediction  compares the ratio from short blocks with the ratio from a whole generation.
methods     compares our interleaved blocks with llama-bench, which times the two types many seconds apart.
"""

import math
import random
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from statistics import stdev

from common import argument_parser, figure, local_deployment, size, smollm2, verdict
from llama_tools import llama_bench

from edgeproof.bench.deployment import Deployment
from edgeproof.bench.replicate import balanced_rounds
from edgeproof.bench.runner import Runner
from edgeproof.config.axes import Configuration
from edgeproof.config.work import Work
from edgeproof.verdicts import intervals

KV_TYPES = ("f16", "q8_0")
DEPTH = size(2048, short=16)
BLOCK_TOKENS = size(8, short=1)
GENERATION_TOKENS = size(256, short=32)
PREDICTION_ROUNDS = size(20, short=2)
METHOD_ROUNDS = size(16, short=2)
# llama-bench fills the context for about this long, and then times its repeats one after the other.
LLAMA_BENCH_FILL_SECONDS = size(10, short=0.01)
LLAMA_BENCH_TOKENS, LLAMA_BENCH_REPEATS = size((16, 3), short=(2, 1))
RNG = random.Random(0)
Runners = dict[str, Runner]  # By KV type.


@contextmanager
def runners_at_depth(deployment: Deployment) -> Iterator[Runners]:
    with ExitStack() as stack:
        runners = {}
        for kv in KV_TYPES:
            configuration = Configuration("q4_0", "installed", kv=kv, threads=deployment.cores)
            runners[kv] = stack.enter_context(deployment.start(configuration, DEPTH + GENERATION_TOKENS + 4))
            deployment.deepen(runners[kv], configuration, DEPTH)
            runners[kv].ask("decode 4")  # A warm-up.
        yield runners


def alternating_orders(rounds: int) -> list[Sequence[str]]:
    return [KV_TYPES[::-1] if number % 2 else KV_TYPES for number in range(rounds)]


# Each of the next five functions returns the log of q8_0's rate over F16's.


def blocks_in_order(runners: Runners, tokens: int, order: Iterable[str], prefill_seconds: float = 0) -> float:
    """One block for each entry of `order`, with `prefill_seconds` of untimed prefill before it."""
    seconds = defaultdict(list)
    for kv in order:
        busy_until = time.monotonic() + prefill_seconds
        while time.monotonic() < busy_until:
            runners[kv].ask("prefill 32")
        seconds[kv].append(runners[kv].ask(f"decode {tokens}")["seconds"])
    return intervals.log_rate(tokens, seconds["q8_0"]) - intervals.log_rate(tokens, seconds["f16"])


def interleaved_blocks(runners: Runners) -> float:
    """Four blocks of each type, all at the same depth."""
    return blocks_in_order(runners, BLOCK_TOKENS, balanced_rounds(KV_TYPES, 4, RNG))


def spread_blocks(runners: Runners) -> float:
    """Four blocks of each type, at depths spread over the generation. This is what `edgeproof bench` does."""
    depths = {kv: Work("decode", DEPTH, 0, BLOCK_TOKENS).spread(GENERATION_TOKENS, 4) for kv in KV_TYPES}
    seconds = defaultdict(list)
    for kv in balanced_rounds(KV_TYPES, 4, RNG):
        seconds[kv].append(runners[kv].ask(f"decode-at {depths[kv].pop()} {BLOCK_TOKENS}")["seconds"])
    return intervals.log_rate(BLOCK_TOKENS, seconds["q8_0"]) - intervals.log_rate(
        BLOCK_TOKENS, seconds["f16"]
    )


def whole_generation(runners: Runners) -> float:
    """The types take turns every 32 tokens. Otherwise the machine's drift would be larger than their difference."""
    tokens_per_turn = 32
    timed_tokens = tokens_per_turn - 2  # The runner decodes two untimed tokens first.
    seconds = dict.fromkeys(KV_TYPES, 0.0)
    for turn, order in enumerate(alternating_orders(GENERATION_TOKENS // tokens_per_turn)):
        depth = DEPTH + tokens_per_turn * turn
        for kv in order:
            seconds[kv] += runners[kv].ask(f"decode-at {depth} {timed_tokens}")["seconds"]
    return math.log(seconds["f16"] / seconds["q8_0"])


def llama_bench_runs(deployment: Deployment, order: Sequence[str]) -> float:
    options = ("-p", 0, "-n", LLAMA_BENCH_TOKENS, "-d", DEPTH, "-r", LLAMA_BENCH_REPEATS)
    rates = {}
    for kv in order:
        (row,) = llama_bench(smollm2(), deployment.cores, "-ctk", kv, "-ctv", kv, *options)
        rates[kv] = row["avg_ts"]
    return math.log(rates["q8_0"] / rates["f16"])


def show_ratio(name: str, logs: Sequence[float]) -> None:
    ratio, low, high = intervals.interval(logs)
    scatter = f"{math.exp(min(logs)):.2f} to {math.exp(max(logs)):.2f}, deviation {stdev(logs):.1%}"
    figure(f"{name}: {ratio:.3f} ({low:.3f} to {high:.3f}); {len(logs)} single rounds {scatter}")


def differences(first: Sequence[float], second: Sequence[float]) -> list[float]:
    return [a - b for a, b in zip(first, second, strict=True)]


def prediction(deployment: Deployment) -> None:
    at_one_depth, spread, generations = [], [], []
    for _ in range(PREDICTION_ROUNDS):
        with runners_at_depth(deployment) as runners:
            at_one_depth.append(interleaved_blocks(runners))
            generations.append(whole_generation(runners))
            spread.append(spread_blocks(runners))
    show_ratio(f"{GENERATION_TOKENS}-token generations", generations)
    for name, logs in ((f"blocks at depth {DEPTH}", at_one_depth), ("spread blocks", spread)):
        show_ratio(name, logs)
        show_ratio(f"{name}, over the generations", differences(logs, generations))
    _, low, high = intervals.interval(spread)
    ratio = intervals.interval(generations).ratio
    verdict("the generations' ratio, against the spread blocks' interval", ratio, least=low, most=high)


def methods(deployment: Deployment) -> None:
    """Every method runs once in each round, so that changes in the machine's speed affect them all alike."""
    interleaved, far_apart, theirs = [], [], []
    tokens = LLAMA_BENCH_TOKENS * LLAMA_BENCH_REPEATS
    for order in alternating_orders(METHOD_ROUNDS):
        with runners_at_depth(deployment) as runners:
            interleaved.append(interleaved_blocks(runners))
            far_apart.append(blocks_in_order(runners, tokens, order, LLAMA_BENCH_FILL_SECONDS))
        theirs.append(llama_bench_runs(deployment, order))
    show_ratio("our loop, interleaved", interleaved)
    show_ratio("our loop, on llama-bench's schedule", far_apart)
    show_ratio("llama-bench, back to back", theirs)
    show_ratio("interleaved over llama-bench", differences(interleaved, theirs))


def main() -> None:
    arguments = argument_parser(__doc__, parts=[prediction, methods]).parse_args()
    with local_deployment() as deployment:
        for part in arguments.parts:
            part(deployment)


if __name__ == "__main__":
    main()
