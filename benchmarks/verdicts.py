"""How often a verdict is wrong, how often a real slowdown is seen, and how soon a ratio is precise."""

import time
from unittest.mock import patch

from common import run_parts, smollm2, verdict
from llama_tools import llama_bench

from edgeproof.bench.benchmark import run_benchmark
from edgeproof.bench.deployment import Deployment
from edgeproof.bench.evidence import examine_cells
from edgeproof.bench.measurements import Measurements
from edgeproof.bench.plan import Cell, one_axis_apart
from edgeproof.bench.runner import Runner
from edgeproof.bench.summary import summarize
from edgeproof.bench.timing import time_cells
from edgeproof.config.axes import Configuration
from edgeproof.config.schema import Benchmark, Method, Quality
from edgeproof.config.work import Work

BLOCK = 9


def slowed_block(runner: Runner, cell: Cell, depth: int) -> dict:
    """The twin really decodes ten tokens for every nine that it is credited with, so it is 10% slower."""
    return runner.ask(f"decode-at {depth} {BLOCK + cell.twin}")


def twin_verdict(deployment: Deployment, method: Method) -> str:
    configuration, work = (
        Configuration("q4_0", "installed", threads=deployment.cores),
        Work("decode", 0, 0, BLOCK),
    )
    measurements = Measurements(
        deployment, [Cell(configuration, work), Cell(configuration, work, twin=True)], one_axis_apart
    )
    examine_cells(deployment, measurements, 0)
    time_cells(deployment, measurements, method)
    return summarize(measurements, method.margin).comparisons[0].verdict


def false_wins(deployment: Deployment, runs: int = 40) -> None:
    ours = theirs = 0
    for seed in range(runs):
        ours += twin_verdict(deployment, Method(seconds=8, seed=seed)) in ("faster", "slower")
        a, b = llama_bench(smollm2(), deployment.cores, "-p", 0, "-n", "16,16")
        theirs += abs(a["avg_ts"] - b["avg_ts"]) > a["stddev_ts"] + b["stddev_ts"]
    verdict(f"share of {runs} self-comparisons that name a winner", ours / runs, most=0.05)
    print(f"     llama-bench's mean ± deviation bars do not overlap in {theirs} of {runs}")


def power(deployment: Deployment, runs: int = 20) -> None:
    with patch("edgeproof.bench.replicate.time_block", slowed_block):
        seen = sum(
            twin_verdict(deployment, Method(seconds=15, seed=seed)) == "slower" for seed in range(runs)
        )
    verdict(f"share of {runs} planted 10% slowdowns detected", seen / runs, least=0.9)


def precision(deployment: Deployment) -> None:
    benchmark = Benchmark(mode=["cpu"], phase=["decode"], depth=[2048], seconds=60)
    began = time.monotonic()
    result = run_benchmark(deployment, benchmark, Quality(tokens=0))
    (found,), (group,) = result["comparisons"], result["groups"].values()
    took = f"{group['seconds']:.0f} s with the fills, {time.monotonic() - began:.0f} s in all, {found['replicates']} replicates"
    verdict(
        f"half-width of q8_0 over F16 ({found['ratio']:.3f}) at depth 2048 ({took})",
        found["high"] / found["ratio"] - 1,
        most=0.03,
    )


run_parts(precision, false_wins, power)
