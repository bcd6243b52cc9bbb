"""Spending the search's share of the budget: on probes, and on the quality of those that might win."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import astuple, replace
from functools import cache, partial
from time import monotonic
from typing import NamedTuple

from edgeproof.bench.deployment import Deployment
from edgeproof.bench.runner import RunnerFailed
from edgeproof.bench.tuning.choices import is_finer, is_smaller
from edgeproof.bench.tuning.field import Field
from edgeproof.bench.tuning.probe import probe
from edgeproof.bench.tuning.referee import Objection, Referee
from edgeproof.config.axes import CPU, Configuration
from edgeproof.config.schema import Workload
from edgeproof.system.progress import bar
from edgeproof.verdicts.intervals import LEAST_REPLICATES

# Shares of the budget. The leader is scored early, so that there is a sound winner whatever follows.
FIRST_SCORING_AT, MOST_FOR_RACING, MOST_FOR_AN_ASIDE = 0.15, 0.5, 0.12
RACE_ENTRANTS, REQUESTS_A_REPLICATE = 3, 3
START_SECONDS = 0.1  # Of a process, beside its load.
PROBES_BETWEEN_COOLING = 6
STRIKES = 2


class Chore(NamedTuple):
    seconds: float
    do: Callable[[], None]


def _place(configuration: Configuration) -> str:
    return f"{configuration.mode} on {configuration.device}"


class SettingsSearch:
    def __init__(self, deployment: Deployment, workload: Workload, field: Field, began: float) -> None:
        self._deployment, self._workload, self._field, self._began = deployment, workload, field, began
        self._model_bytes = cache(deployment.model_bytes)
        self._strikes: Counter[str] = Counter()
        self._sound_places: set[str] = set()
        self.is_settled = False

    @property
    def seconds_left(self) -> float:
        return self._deployment.deadline - monotonic()

    def _object(self, configuration: Configuration, objection: Objection) -> None:
        """A device that keeps failing would otherwise take the whole budget."""
        self._field.rule_out(*objection)
        if objection.applies(replace(configuration, mode="cpu", device=CPU)):
            return  # It would fail on the CPU too, so the fault is no device's.
        where = _place(configuration)
        self._strikes[where] += 1
        if self._strikes[where] >= STRIKES and where not in self._sound_places:
            reason = f"not tried, after {STRIKES} others as {where} were ruled out"
            self._field.rule_out(lambda each: _place(each) == where, reason)

    def _failed(self, configuration: Configuration, failure: RunnerFailed) -> None:
        alike = configuration.apart_from_threads()
        self._object(
            configuration,
            Objection(lambda each: each.apart_from_threads() == alike, f"{failure.status}: {failure}"),
        )

    def _probe(self, configuration: Configuration) -> None:
        field = self._field
        if len(field.probes) % PROBES_BETWEEN_COOLING == 0:
            self._deployment.cool_down()
        try:
            field.add(
                probe(
                    self._deployment,
                    self._workload,
                    configuration,
                    field.blocks_for(configuration),
                    monotonic() - self._began,
                )
            )
        except RunnerFailed as failure:
            self._failed(configuration, failure)

    def _score(self, referee: Referee, configuration: Configuration) -> None:
        try:
            if objection := referee.examine(configuration):
                self._object(configuration, objection)
            else:
                self._sound_places.add(_place(configuration))
        except RunnerFailed as failure:
            self._failed(configuration, failure)

    def _process_seconds(self, configuration: Configuration, requests: float) -> float:
        return START_SECONDS + self._field.probes[-1].load_s + requests * self._field.seconds(configuration)

    def _probe_seconds(self, configuration: Configuration) -> float:
        return self._process_seconds(configuration, self._field.blocks_for(configuration) + 0.3)

    def racing_seconds(self, configuration: Configuration) -> float:
        """What one entrant adds to the shortest race, with a tenth to spare."""
        return 1.1 * LEAST_REPLICATES * self._process_seconds(configuration, REQUESTS_A_REPLICATE)

    def is_a_tie(self, this: Configuration, that: Configuration) -> bool:
        closest = min(self._workload.margin, self._workload.precision)
        return self._field.seconds(this) <= self._field.seconds(that) * (1 + closest)

    def _chores(self, referee: Referee, leader: Configuration, budget: float) -> Iterator[Chore]:
        """What the result needs, if this leader stays. The most important comes first."""
        field = self._field
        finer, smaller = (
            field.fastest(is_finer(self._model_bytes, leader)),
            field.fastest(is_smaller(field, leader)),
        )
        for each in dict.fromkeys(filter(None, (leader, finer, smaller))):
            is_cheap = referee.seconds_for(each) <= MOST_FOR_AN_ASIDE * budget
            is_wanted = each == leader or (self.is_a_tie(each, leader) if each == finer else is_cheap)
            if each not in field.counts:
                yield Chore(self._probe_seconds(each), partial(self._probe, each))
            elif is_wanted and not referee.knows(each):
                yield Chore(referee.seconds_for(each), partial(self._score, referee, each))

    def begin_near(self, start: Configuration) -> None:
        """Probes until something has run, or nothing is left."""

        def distance(each: Configuration) -> int:
            return sum(ours != theirs for ours, theirs in zip(astuple(each), astuple(start), strict=True))

        while not self._field.probes and (remaining := self._field.remaining()):
            self._probe(min(remaining, key=distance))

    def _next_step(self, referee: Referee, budget: float) -> Callable[[], None] | None:
        field = self._field
        leader, challenger = field.leader(), field.most_worth_probing()
        self.is_settled = challenger is None
        if not leader:
            return partial(self._probe, challenger) if challenger else None
        chores = list(self._chores(referee, leader, budget))
        one_entrant = self.racing_seconds(leader)
        spare = self.seconds_left - max(
            min(RACE_ENTRANTS * one_entrant, MOST_FOR_RACING * budget), one_entrant
        )
        can_probe = (
            challenger and self._probe_seconds(challenger) + sum(chore.seconds for chore in chores) <= spare
        )
        has_a_winner = field.fastest(lambda each: each in field.counts and referee.has_passed(each))
        if not has_a_winner and (not can_probe or budget - self.seconds_left > FIRST_SCORING_AT * budget):
            return chores[0].do
        if challenger and can_probe:
            return partial(self._probe, challenger)
        return next((chore.do for chore in chores if chore.seconds <= spare), None)

    def search(self, referee: Referee, budget: float) -> None:
        with bar("Searching", unit=" steps") as progress:
            while step := self._next_step(referee, budget):
                step()
                progress.update()
