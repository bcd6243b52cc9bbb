"""Decoding without a pause, to show what heat does to a configuration over minutes."""

from collections.abc import Sequence
from time import monotonic

from edgeproof.bench.deployment import Deployment
from edgeproof.bench.plan import Cell
from edgeproof.bench.runner import RunnerFailed
from edgeproof.config.axes import Configuration
from edgeproof.config.work import Work
from edgeproof.results.bench import Trace, Window
from edgeproof.system.progress import say

LONGEST_WINDOW_SECONDS = 10
LEAST_WINDOWS = 6


def _trace(deployment: Deployment, configuration: Configuration, work: Work, seconds: float) -> Trace:
    trace = Trace(
        configuration=configuration.resolved(), depth=work.depth, status="ok", reason=None, windows=[]
    )
    deployment.target.cool_down()
    try:
        with deployment.start(configuration, work.context) as runner:
            deployment.deepen(runner, configuration, work.depth)
            began = monotonic()
            while (opened := monotonic()) - began < seconds:
                blocks: list[float] = []
                while not blocks or monotonic() - opened < min(
                    LONGEST_WINDOW_SECONDS, seconds / LEAST_WINDOWS
                ):
                    blocks.append(runner.ask(work.command)["seconds"])
                rate = work.output * len(blocks) / sum(blocks)
                trace.windows.append(
                    Window(
                        at_s=monotonic() - began, tokens_per_s=rate, **deployment.target.conditions().fields()
                    )
                )
    except RunnerFailed as failure:
        trace.status, trace.reason, trace.log = failure.status, str(failure), failure.log
    return trace


def sustain(deployment: Deployment, cells: Sequence[Cell], seconds: float, block_tokens: int) -> list[Trace]:
    """One trace for each configuration, at its greatest depth, each from a cool start."""
    deepest = {
        cell.configuration: cell.work.depth for cell in sorted(cells, key=lambda cell: cell.work.depth)
    }
    traces = []
    for configuration, depth in deepest.items() if seconds else ():
        say(f"Sustained decoding for {seconds:g} s: {configuration.mode}, {configuration.kv} KV")
        traces.append(_trace(deployment, configuration, Work("decode", depth, 0, block_tokens), seconds))
    return traces
