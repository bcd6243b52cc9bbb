"""Decoding without a pause, to show what heat does to a configuration over minutes."""

from collections.abc import Sequence
from time import monotonic

from edgeproof.bench.plan import Cell, Configuration, Work
from edgeproof.bench.rig import Rig
from edgeproof.bench.runner import RunnerFailed
from edgeproof.system.files import Record
from edgeproof.system.progress import say

LONGEST_WINDOW_SECONDS = 10
LEAST_WINDOWS = 6


def _trace(rig: Rig, configuration: Configuration, work: Work, seconds: float) -> Record:
    windows: list[Record] = []
    trace = {
        **configuration.record(),
        "depth": work.depth,
        "status": "ok",
        "reason": None,
        "windows": windows,
    }
    rig.target.cool_down()
    try:
        with rig.start(configuration, work.context) as runner:
            rig.deepen(runner, configuration, work.depth)
            began = monotonic()
            while (opened := monotonic()) - began < seconds:
                blocks: list[float] = []
                while not blocks or monotonic() - opened < min(
                    LONGEST_WINDOW_SECONDS, seconds / LEAST_WINDOWS
                ):
                    blocks.append(runner.ask(work.command)["seconds"])
                rate = work.output * len(blocks) / sum(blocks)
                windows.append({"at_s": monotonic() - began, "tokens_per_s": rate, **rig.target.conditions()})
    except RunnerFailed as failure:
        trace |= failure.fields
    return trace


def sustain(rig: Rig, cells: Sequence[Cell], seconds: float, block_tokens: int) -> list[Record]:
    """One trace for each configuration, at its greatest depth, each from a cool start."""
    deepest = {
        cell.configuration: cell.work.depth for cell in sorted(cells, key=lambda cell: cell.work.depth)
    }
    traces = []
    for configuration, depth in deepest.items() if seconds else ():
        say(f"Sustained decoding for {seconds:g} s: {configuration.mode}, {configuration.kv} KV")
        traces.append(_trace(rig, configuration, Work("decode", depth, 0, block_tokens), seconds))
    return traces
