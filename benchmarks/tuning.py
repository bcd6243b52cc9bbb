"""`tune` against timing every configuration, and against llama-optimus if that is on PATH."""

import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from common import smollm2, verdict
from llama_tools import compiled_tool, llama_bench, tool_environment

from edgeproof import tune
from edgeproof.bench.benchmark import run_benchmark
from edgeproof.bench.deployment import Deployment, deploy
from edgeproof.bench.evidence import Examiner
from edgeproof.bench.tuning.tuner import race
from edgeproof.config.axes import Configuration
from edgeproof.config.schema import INSTALLED, Benchmark, Quality, TargetSettings, Workload
from edgeproof.llama.native import Build
from edgeproof.results.bench import Run
from edgeproof.verdicts.judge import judge

PROMPT, OUTPUT, SECONDS, RUNS, DUELS = 128, 16, 60, 10, 3
WORKLOAD = Workload(prompt_tokens=PROMPT, output_tokens=OUTPUT, context=256, precision=0.015)
MODELS = {weights: smollm2(weights) for weights in ("q8_0", "q4_0")}


@contextmanager
def both_weights() -> Iterator[Deployment]:
    with deploy(TargetSettings(), MODELS, {INSTALLED: Build()}) as deployment:
        yield deployment


def raced(configurations: Sequence[Configuration], seconds: float) -> Run:
    with both_weights() as deployment:
        evidence = {each: Examiner(deployment, 0, [0]).examine(each) for each in configurations}
        return race(deployment, WORKLOAD, evidence, seconds)


def exhaustive() -> tuple[list[Configuration], float]:
    """The sound configurations, fastest first, after the fewest replicates that a benchmark allows; and its time."""
    began = time.monotonic()
    with both_weights() as deployment:
        threads = list(range(1, deployment.cores + 1))
        axes = {
            "mode": "cpu",
            "flash_attn": "on,off",
            "threads": threads,
            "prefill_threads": threads,
            "ubatch": "64,512",
        }
        benchmark = Benchmark(phase="request", depth=0, prompt=PROMPT, output=OUTPUT, seconds=0, **axes)
        result = judge(run_benchmark(deployment, benchmark, Quality()))
    sound = {cell.configuration: cell for cell in result.measured if cell.quality.verdict == "pass"}
    print(f"     {len(result.measured)} configurations timed, {len(sound)} sound", flush=True)
    return sorted(sound, key=lambda each: -sound[each].tokens_per_s), time.monotonic() - began


def our_pick(number: int) -> tuple[Configuration | None, float]:
    began = time.monotonic()
    advice = tune(*MODELS.values(), prompt=PROMPT, output=OUTPUT, seconds=SECONDS, seed=number)
    pick, search = advice.winner and advice.winner.configuration, advice.search
    print(
        f"     {pick and pick.id}: {len(search.probes)} probes of {search.configurations}, confirmed {advice.confirmed}",
        flush=True,
    )
    return pick, time.monotonic() - began


def optimus_pick(weights: str) -> tuple[Configuration, float]:
    """With as many trials as fit, and spared its warm-up and its search for a GPU."""
    began = time.monotonic()
    llama_bench(MODELS[weights], 2, "-p", PROMPT, "-n", PROMPT // 2, "-r", 1, "--no-warmup")
    trials = round(SECONDS / (time.monotonic() - began) / 2)
    options = f"--no-warmup --ngl-max 0 --override-mode none --metric mean -r 1 --n-tokens {PROMPT // 2} --trials {trials}"
    command = [
        "llama-optimus",
        "--llama-bin",
        compiled_tool("llama-bench").parent,
        "--model",
        MODELS[weights],
        *options.split(),
    ]
    began, environment = time.monotonic(), tool_environment() | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as optimus:
        line = next(line for line in optimus.stdout if "llama-server --model" in line)
        seconds = time.monotonic() - began
        optimus.communicate()
    threads, batch, ubatch = map(
        int, re.search(r"-t (\d+) --batch-size (\d+) --ubatch-size (\d+)", line).groups()
    )
    # Where it leaves out --flash-attn, llama-server's default turns it on.
    return Configuration(weights, INSTALLED, threads=threads, ubatch=min(batch, ubatch)).resolved(), seconds


def against_optimus(picks: Sequence[Configuration]) -> None:
    for ours in picks:
        theirs, seconds = optimus_pick(ours.weights)
        (found,) = raced([theirs, ours], 15).comparisons
        what = f"ours over llama-optimus's {theirs.id}, {seconds:.0f} s: {found.ratio:.3f} ({found.low:.3f} to {found.high:.3f})"
        verdict(f"{what}; its upper end", found.high, least=1)


compiled_tool("llama-bench")
Build().make()
ranking, exhaustive_seconds = exhaustive()
picks, times = zip(*map(our_pick, range(RUNS)), strict=True)
# Four replicates cannot tell 3%, so the best few and all the picks then race at length.
final = raced(list(dict.fromkeys([*ranking[:4], *filter(None, picks)])), 150)
rates = {cell.configuration: cell.tokens_per_s for cell in final.measured}
for cell in final.measured:
    share = cell.tokens_per_s / max(rates.values())
    print(
        f"     {share:.3f} of the best, picked {picks.count(cell.configuration)} times: {cell.configuration.id}"
    )
print(
    f"     The widest of their ratios: ±{max(each.high / each.ratio - 1 for each in final.comparisons):.1%}"
)
verdict(
    f"picks of {RUNS} within 3% of the best",
    sum(rates.get(pick, 0) >= 0.97 * max(rates.values()) for pick in picks),
    least=9,
)
verdict(
    f"the longest run, over the exhaustive {exhaustive_seconds:.0f} s",
    max(times) / exhaustive_seconds,
    most=0.25,
)
verdict("the longest run's seconds", max(times), most=120)
if shutil.which("llama-optimus"):
    against_optimus(list(filter(None, picks))[:DUELS])
