"""One replicate: a fresh process for each cell, and their blocks timed in short balanced rounds."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import TypeVar

from edgeproof.bench.ledger import Ledger
from edgeproof.bench.plan import Cell
from edgeproof.bench.rig import Rig
from edgeproof.bench.runner import Runner, RunnerFailed
from edgeproof.results.bench import Replicate
from edgeproof.system.files import Json

ROUNDS = {"decode": 4, "prefill": 2, "request": 2}
MOST_PROCESSES = 16
WARM_UP_TOKENS = 4
T = TypeVar("T")


def balanced_rounds(items: Sequence[T], rounds: int, rng: random.Random) -> Iterator[T]:
    """Random orders, each followed by its mirror image, so that steady drift favours nobody."""
    for _ in range(rounds // 2):
        order = rng.sample(items, len(items))
        yield from order + order[::-1]


def waves(
    cells: Sequence[Cell], size_of: Callable[[Cell], int], budget: int, sessions: int
) -> list[list[Cell]]:
    """Groups of cells that can be loaded together, within the memory and the HTP's sessions.

    An open session holds a phone's clocks at their highest, so no other cell shares a wave with one.
    """

    def has_room(wave: list[Cell], cell: Cell) -> bool:
        joined = [*wave, cell]
        return (
            len(joined) <= MOST_PROCESSES
            and sum(map(size_of, joined)) <= budget
            and sum(each.configuration.htp_sessions for each in joined) <= sessions
        )

    packed: list[list[Cell]] = []
    filling: dict[bool, list[Cell]] = {}  # By whether its cells open sessions.
    for cell in cells:
        opens_a_session = cell.configuration.htp_sessions > 0
        if opens_a_session not in filling or not has_room(filling[opens_a_session], cell):
            filling[opens_a_session] = []
            packed.append(filling[opens_a_session])
        filling[opens_a_session].append(cell)
    return packed


def time_block(runner: Runner, cell: Cell) -> Json:
    return runner.ask(cell.work.command)


def _warm_runner(rig: Rig, cell: Cell, context: int, stack: ExitStack) -> Runner:
    runner = stack.enter_context(rig.start(cell.configuration, context))
    rig.deepen(runner, cell.configuration, cell.work.depth)
    runner.ask(replace(cell.work, output=min(cell.work.output, WARM_UP_TOKENS)).command)
    return runner


def _as_replicate(blocks: list[Json], runner: Runner) -> Replicate:
    columns = {name: [block[name] for block in blocks] for name in blocks[0]}
    return Replicate.model_validate(columns | runner.ask("memory"))


def time_wave(
    rig: Rig, ledger: Ledger, cells: Sequence[Cell], context: int, rng: random.Random
) -> dict[Cell, Replicate]:
    """A replicate for each of the cells that survives. All are loaded at once, and only one computes at a time."""
    runners: dict[Cell, Runner] = {}
    blocks: dict[Cell, list[Json]] = {cell: [] for cell in cells}
    replicates = {}
    with ExitStack() as stack:
        for cell in cells:
            # Beside others, a start can fail for want of a session or of memory. That is not the cell's fault.
            with suppress(RunnerFailed) if runners else ledger.at_stake(cell):
                runners[cell] = _warm_runner(rig, cell, context, stack)
        for cell in balanced_rounds(list(runners), ROUNDS[cells[0].work.phase], rng):
            if ledger.is_alive(cell):
                with ledger.at_stake(cell):
                    blocks[cell].append(time_block(runners[cell], cell))
        for cell in ledger.alive(list(runners)):
            with ledger.at_stake(cell):
                replicates[cell] = _as_replicate(blocks[cell], runners[cell])
    for crowded_out in ledger.alive([cell for cell in cells if cell not in runners]):
        replicates |= time_wave(rig, ledger, [crowded_out], context, rng)
    return replicates
