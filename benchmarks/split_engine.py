"""Measures two features of the engine: split mode's handoff, and the reuse of a prompt's prefix.

In split mode one context does the prefill and another decodes. The handoff copies the KV cache between them.
Here both are on the CPU.

handoff_time          times a handoff against one memcpy of as many bytes.
decode_after_handoff  compares the decode rate in split mode with that of a single context.
prefix_reuse          compares a chat's time to first token with and without reuse, and checks that the replies match.
"""

import math
import random
import time
from statistics import median

import numpy as np
from common import argument_parser, local_deployment, size, smollm2, verdict

from edgeproof import Engine
from edgeproof.bench.deployment import Deployment
from edgeproof.bench.replicate import balanced_rounds
from edgeproof.config.axes import Configuration
from edgeproof.conformance.builtin_corpus import SENTENCES
from edgeproof.verdicts import intervals

DEPTH = size(2048, short=16)
HANDOFFS = size(40, short=2)
PROCESS_PAIRS = size(20, short=2)
ROUNDS = size(8, short=2)
BLOCK_TOKENS = size(8, short=1)
TOPICS = size(("ferries", "bread", "volcanoes"), short=("ferries",))
TURNS = size(10, short=4)  # Nothing is reused until the chat is longer than 64 tokens.
REPLY_TOKENS = size(48, short=2)


def on_cpu(deployment: Deployment, mode: str) -> Configuration:
    return Configuration("q4_0", "installed", mode=mode, threads=deployment.cores)


def handoff_time(deployment: Deployment) -> None:
    split, ratios = on_cpu(deployment, "split"), []
    with deployment.start(split, DEPTH + 8) as runner:
        deployment.deepen(runner, split, DEPTH)
        source = np.ones(runner.ask("prefill 1")["handoff_bytes"], np.uint8)
        destination = source.copy()
        for _ in range(HANDOFFS):
            handoff_seconds = runner.ask("prefill 1")["handoff_s"]
            # A handoff follows a prefill, which has emptied the processor's caches. This does the same for the copy.
            runner.ask("decode 1")
            began = time.perf_counter()
            np.copyto(destination, source)
            ratios.append(handoff_seconds / (time.perf_counter() - began))
    verdict(f"handoff of {source.size / 2**20:.0f} MiB over one memcpy", median(ratios), most=2.3)


def decode_after_handoff(deployment: Deployment) -> None:
    plain, split = on_cpu(deployment, "cpu"), on_cpu(deployment, "split")
    rng, log_ratios = random.Random(0), []
    for _ in range(PROCESS_PAIRS):
        with deployment.start(plain, DEPTH + 16) as first, deployment.start(split, DEPTH + 16) as second:
            runners, seconds = {plain: first, split: second}, {plain: [], split: []}
            for configuration, runner in runners.items():
                deployment.deepen(runner, configuration, DEPTH)
            for configuration in balanced_rounds([plain, split], ROUNDS, rng):
                seconds[configuration].append(runners[configuration].ask(f"decode {BLOCK_TOKENS}")["seconds"])
        log_rates = {each: intervals.log_rate(BLOCK_TOKENS, seconds[each]) for each in seconds}
        log_ratios.append(log_rates[split] - log_rates[plain])
    ratio, low, high = intervals.interval(log_ratios)
    verdict(f"decode after a handoff over plain decode ({low:.3f} to {high:.3f})", ratio, least=0.98)


def prefix_reuse(_deployment: Deployment) -> None:
    log_ratios, same_replies = [], 0
    with Engine(smollm2(), mode="cpu", reuse_prefix=True) as reusing, Engine(smollm2(), mode="cpu") as plain:
        for topic in TOPICS:
            messages = []
            for turn in range(TURNS):
                question = (
                    f"{SENTENCES['English'][turn % 4]} Anyway, tell me fact number {turn + 1} about {topic}."
                )
                messages.append({"role": "user", "content": question})
                reply_with_reuse = reusing.chat(messages, REPLY_TOKENS)
                reply = plain.chat(messages, REPLY_TOKENS)
                if reply_with_reuse == reply:
                    same_replies += 1
                messages.append({"role": "assistant", "content": reply})
            log_ratios.append(math.log(plain.last.first_token_s / reusing.last.first_token_s))
        reused = f"{reusing.last.reused_tokens} of {reusing.last.prompt_tokens} tokens reused"
    what = f"time to first token in turn {TURNS}, without reuse over with ({reused})"
    verdict(what, math.exp(median(log_ratios)), least=5)
    replies = len(TOPICS) * TURNS
    verdict(f"share of {replies} replies that are the same with reuse", same_replies / replies, least=1)


def main() -> None:
    arguments = argument_parser(
        __doc__, parts=[handoff_time, decode_after_handoff, prefix_reuse]
    ).parse_args()
    with local_deployment() as deployment:
        for part in arguments.parts:
            part(deployment)


if __name__ == "__main__":
    main()
