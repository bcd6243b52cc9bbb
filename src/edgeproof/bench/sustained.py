"""Decoding for minutes without a pause, to show how thermal throttling slows each configuration."""

from collections.abc import Sequence
from time import monotonic

from edgeproof.bench.deployment import Deployment
from edgeproof.bench.plan import Cell
from edgeproof.bench.runner import Runner, RunnerFailed
from edgeproof.config.axes import Configuration
from edgeproof.config.work import Work
from edgeproof.results.bench import Trace, Window
from edgeproof.system.progress import say

# A trace is a series of windows. Each has the mean rate over a few seconds, and the temperature at its end.
MAX_WINDOW_SECONDS = 10
MIN_WINDOWS = 6


def _mean_rate(runner: Runner, work: Work, until: float) -> float:
    """Tokens per second, over as many blocks as start before `until`, and at least one."""
    block_seconds: list[float] = []
    while not block_seconds or monotonic() < until:
        block_seconds.append(runner.ask(work.command)["seconds"])
    return work.output * len(block_seconds) / sum(block_seconds)


def _trace(deployment: Deployment, configuration: Configuration, work: Work, seconds: float) -> Trace:
    trace = Trace(
        configuration=configuration.resolved(), depth=work.depth, status="ok", reason=None, windows=[]
    )
    window_seconds = min(MAX_WINDOW_SECONDS, seconds / MIN_WINDOWS)
    deployment.target.cool_down()
    try:
        with deployment.start(configuration, work.context) as runner:
            deployment.deepen(runner, configuration, work.depth)
            start = monotonic()
            while (now := monotonic()) - start < seconds:
                rate = _mean_rate(runner, work, until=now + window_seconds)
                elapsed = monotonic() - start
                conditions = deployment.target.conditions()
                trace.windows.append(Window(at_s=elapsed, tokens_per_s=rate, **conditions.fields()))
    except RunnerFailed as failure:
        trace.status, trace.reason, trace.log = failure.status, str(failure), failure.log
    return trace


def sustain(deployment: Deployment, cells: Sequence[Cell], seconds: float, block_tokens: int) -> list[Trace]:
    """One trace for each configuration, at its greatest depth. The target cools down before each."""
    if not seconds:
        return []
    by_depth = sorted(cells, key=lambda cell: cell.work.depth)
    greatest_depth = {cell.configuration: cell.work.depth for cell in by_depth}
    traces = []
    for configuration, depth in greatest_depth.items():
        say(f"Sustained decoding for {seconds:g} s: {configuration.mode}, {configuration.kv} KV")
        traces.append(_trace(deployment, configuration, Work("decode", depth, 0, block_tokens), seconds))
    return traces
