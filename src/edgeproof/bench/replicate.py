"""One replicate: a fresh process for each cell, and their blocks timed in short balanced rounds."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TypeVar

from edgeproof.bench.ledger import Ledger
from edgeproof.bench.plan import Cell
from edgeproof.bench.rig import Rig
from edgeproof.bench.runner import Runner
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


def waves(cells: Sequence[Cell], size_of: Callable[[Cell], int], budget: int) -> list[list[Cell]]:
    """Runs of cells that fit in memory together."""
    packed: list[list[Cell]] = []
    for cell in cells:
        if not packed or len(packed[-1]) == MOST_PROCESSES or sum(map(size_of, [*packed[-1], cell])) > budget:
            packed.append([])
        packed[-1].append(cell)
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
            with ledger.at_stake(cell):
                runners[cell] = _warm_runner(rig, cell, context, stack)
        for cell in balanced_rounds(list(runners), ROUNDS[cells[0].work.phase], rng):
            if ledger.is_alive(cell):
                with ledger.at_stake(cell):
                    blocks[cell].append(time_block(runners[cell], cell))
        for cell in ledger.alive(cells):
            with ledger.at_stake(cell):
                replicates[cell] = _as_replicate(blocks[cell], runners[cell])
    return replicates
