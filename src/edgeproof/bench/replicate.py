"""One replicate: a fresh process for each cell, and their blocks timed in short balanced rounds."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

from edgeproof.bench.deployment import Deployment
from edgeproof.bench.measurements import Measurements
from edgeproof.bench.plan import Cell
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


class Conduct(NamedTuple):
    """What all the cells of one work share."""

    context: int
    span: int = 0  # The generation that decode blocks are spread over.


def time_block(runner: Runner, cell: Cell, depth: int) -> Json:
    if cell.work.phase == "decode":
        return runner.ask(f"decode-at {depth} {cell.work.output}")
    return runner.ask(cell.work.command)


class _Process:
    """A runner that is loaded and warmed up, and what it has timed."""

    def __init__(self, deployment: Deployment, cell: Cell, conduct: Conduct, stack: ExitStack) -> None:
        work = cell.work
        self._cell, self._runner = (
            cell,
            stack.enter_context(deployment.start(cell.configuration, conduct.context)),
        )
        self._blocks: list[Json] = []
        self._start: Json = {"load_s": self._runner.greeting["load_s"]}
        # Cutting the cache back costs nothing. Where that is not possible, each block is reached by prefill.
        self._depths = sorted(
            work.spread(conduct.span, ROUNDS[work.phase]), reverse=self._runner.greeting["can_truncate"]
        )
        deployment.deepen(self._runner, cell.configuration, self._depths[0])
        if work.phase == "request" and not work.depth:
            self._start["first_request_s"] = self._runner.ask(work.command)["seconds"]
        else:
            self._runner.ask(replace(work, output=min(work.output, WARM_UP_TOKENS)).command)

    def time_next_block(self) -> None:
        self._blocks.append(time_block(self._runner, self._cell, self._depths[len(self._blocks)]))

    def replicate(self) -> Replicate:
        columns = {name: [block[name] for block in self._blocks] for name in self._blocks[0]}
        return Replicate.model_validate(columns | self._start | self._runner.ask("memory"))


def time_wave(
    deployment: Deployment,
    measurements: Measurements,
    cells: Sequence[Cell],
    conduct: Conduct,
    rng: random.Random,
) -> dict[Cell, Replicate]:
    """A replicate for each of the cells that survives. All are loaded at once, and only one computes at a time."""
    processes: dict[Cell, _Process] = {}
    replicates = {}
    with ExitStack() as stack:
        for cell in cells:
            # Beside others, a start can fail for want of a session or of memory. That is not the cell's fault.
            with suppress(RunnerFailed) if processes else measurements.recording_failure(cell):
                processes[cell] = _Process(deployment, cell, conduct, stack)
        for cell in balanced_rounds(list(processes), ROUNDS[cells[0].work.phase], rng):
            if measurements.is_alive(cell):
                with measurements.recording_failure(cell):
                    processes[cell].time_next_block()
        for cell in measurements.alive(list(processes)):
            with measurements.recording_failure(cell):
                replicates[cell] = processes[cell].replicate()
    for crowded_out in measurements.alive([cell for cell in cells if cell not in processes]):
        replicates |= time_wave(deployment, measurements, [crowded_out], conduct, rng)
    return replicates
