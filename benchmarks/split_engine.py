"""What a handoff costs, whether it slows decoding, and what prefix reuse saves."""

import math
import random
import time
from statistics import median

import numpy as np
from common import local_deployment, smollm2, verdict

from edgeproof import Engine
from edgeproof.bench.deployment import Deployment
from edgeproof.bench.replicate import balanced_rounds
from edgeproof.config.axes import Configuration
from edgeproof.conformance.builtin_corpus import SENTENCES
from edgeproof.verdicts import intervals

DEPTH = 2048


def handoff_over_memcpy(deployment: Deployment, split: Configuration) -> None:
    ratios = []
    with deployment.start(split, DEPTH + 8) as runner:
        deployment.deepen(runner, split, DEPTH)
        source = np.ones(runner.ask("prefill 1")["handoff_bytes"], np.uint8)
        copy = source.copy()
        for _ in range(40):
            handoff = runner.ask("prefill 1")["handoff_s"]
            runner.ask("decode 1")  # Leaves the caches as cold for the copy as prefill does for the handoff.
            began = time.perf_counter()
            np.copyto(copy, source)
            ratios.append(handoff / (time.perf_counter() - began))
    verdict(f"handoff of {source.size / 2**20:.0f} MiB over one memcpy", median(ratios), most=2.3)


def decode_after_handoff(deployment: Deployment, plain: Configuration, split: Configuration) -> None:
    rng, logs = random.Random(0), []
    for _ in range(20):
        with deployment.start(plain, DEPTH + 16) as first, deployment.start(split, DEPTH + 16) as second:
            runners, seconds = {plain: first, split: second}, {plain: [], split: []}
            for configuration, runner in runners.items():
                deployment.deepen(runner, configuration, DEPTH)
            for configuration in balanced_rounds([plain, split], 8, rng):
                seconds[configuration].append(runners[configuration].ask("decode 8")["seconds"])
        logs.append(intervals.log_rate(8, seconds[split]) - intervals.log_rate(8, seconds[plain]))
    ratio, low, high = intervals.interval(logs)
    verdict(f"decode after a handoff over plain decode ({low:.3f} to {high:.3f})", ratio, least=0.98)


def prefix_reuse() -> None:
    logs, same, turns = [], 0, 0
    with Engine(smollm2(), mode="cpu", reuse_prefix=True) as warm, Engine(smollm2(), mode="cpu") as cold:
        for topic in ("ferries", "bread", "volcanoes"):
            messages = []
            for turn in range(10):
                question = (
                    f"{SENTENCES['English'][turn % 4]} Anyway, tell me fact number {turn + 1} about {topic}."
                )
                messages.append({"role": "user", "content": question})
                replies = [engine.chat(messages, 48) for engine in (warm, cold)]
                same, turns = same + (replies[0] == replies[1]), turns + 1
                messages.append({"role": "assistant", "content": replies[1]})
            logs.append(math.log(cold.last.first_token_s / warm.last.first_token_s))
        sizes = f"{warm.last.reused_tokens} of {warm.last.prompt_tokens} tokens reused"
    verdict(
        f"tenth turn's time to first token, without reuse over with ({sizes})",
        math.exp(median(logs)),
        least=5,
    )
    verdict(f"share of {turns} replies that are the same with reuse", same / turns, least=1)


with local_deployment() as deployment:
    on_cpu = {"weights": "q4_0", "build": "installed", "threads": deployment.cores}
    handoff_over_memcpy(deployment, Configuration(**on_cpu, mode="split"))
    decode_after_handoff(deployment, Configuration(**on_cpu), Configuration(**on_cpu, mode="split"))
    prefix_reuse()
