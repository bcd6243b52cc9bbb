"""The search: deciding at each step whether to probe, to check a configuration, or to leave the time to the race."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import astuple, replace
from functools import partial
from time import monotonic
from typing import NamedTuple

from edgeproof.bench.deployment import Deployment
from edgeproof.bench.runner import RunnerFailed
from edgeproof.bench.tuning.checker import Checker, Rejection
from edgeproof.bench.tuning.probe import ProbePlanner, run_probe
from edgeproof.config.axes import CPU, Configuration
from edgeproof.config.schema import Workload
from edgeproof.results.bench import ModelInfo
from edgeproof.system.progress import bar
from edgeproof.verdicts.choice import is_finer, is_smaller, ties_with
from edgeproof.verdicts.intervals import LEAST_REPLICATES

# Shares of the time budget:
FIRST_CHECK_AT = (
    0.15  # The leader is checked this early, so that there is something to ship whatever follows.
)
MOST_FOR_THE_RACE = 0.5
MOST_FOR_CHECKING_A_SMALLER_ONE = 0.12

USUAL_RACE_SIZE, REQUESTS_PER_REPLICATE = 3, 3
START_SECONDS = 0.1  # To start a process, apart from loading the model.
WARM_UP_REQUESTS = 0.3  # What a probe's warm-up costs.
PROBES_BETWEEN_COOLING = 6
FAILURES_TO_DROP_A_DEVICE = 2


class Step(NamedTuple):
    seconds: float  # Estimated.
    run: Callable[[], None]


def _place(configuration: Configuration) -> str:
    return f"{configuration.mode} on {configuration.device}"


class Searcher:
    """Set `budget` before calling `search`. It counts from `began`, on the monotonic clock."""

    def __init__(
        self,
        deployment: Deployment,
        workload: Workload,
        models: Mapping[str, ModelInfo],
        planner: ProbePlanner,
        checker: Checker,
        began: float,
    ) -> None:
        self._deployment, self._workload, self._models, self._began = deployment, workload, models, began
        self._planner, self.checker = planner, checker
        self._failures: Counter[str] = Counter()  # By place.
        self._working_places = set(map(_place, checker.passed_in_benchmarks))
        self.budget = 0.0
        self.is_settled = False  # No further probe is likely to find anything faster.

    @property
    def seconds_spent(self) -> float:
        return monotonic() - self._began

    @property
    def seconds_left(self) -> float:
        return self.budget - self.seconds_spent

    def _reject(self, configuration: Configuration, rejection: Rejection) -> None:
        """A device that keeps failing is dropped altogether. It would otherwise use up the budget."""
        self._planner.drop(*rejection)
        if rejection.applies_to(replace(configuration, mode="cpu", device=CPU)):
            return  # It would fail on the CPU too, so the device is not at fault.
        place = _place(configuration)
        self._failures[place] += 1
        if self._failures[place] >= FAILURES_TO_DROP_A_DEVICE and place not in self._working_places:
            reason = f"not tried, after {FAILURES_TO_DROP_A_DEVICE} others as {place} were ruled out"
            self._planner.drop(lambda each: _place(each) == place, reason)

    def _reject_failed(self, configuration: Configuration, failure: RunnerFailed) -> None:
        """Configurations that differ from it only in threads are dropped too."""
        alike = configuration.apart_from_threads()
        reason = f"{failure.status}: {failure}"
        self._reject(configuration, Rejection(lambda each: each.apart_from_threads() == alike, reason))

    def _probe(self, configuration: Configuration) -> None:
        planner = self._planner
        if len(planner.probes) % PROBES_BETWEEN_COOLING == 0:
            self._deployment.cool_down()
        blocks = planner.blocks_for(configuration)
        try:
            probe = run_probe(self._deployment, self._workload, configuration, blocks, self.seconds_spent)
        except RunnerFailed as failure:
            self._reject_failed(configuration, failure)
        else:
            planner.add([probe])

    def _check(self, configuration: Configuration) -> None:
        try:
            if rejection := self.checker.check(configuration):
                self._reject(configuration, rejection)
            else:
                self._working_places.add(_place(configuration))
        except RunnerFailed as failure:
            self._reject_failed(configuration, failure)

    def _process_seconds(self, configuration: Configuration, requests: float) -> float:
        planner = self._planner
        return START_SECONDS + planner.probes[-1].load_s + requests * planner.seconds(configuration)

    def _probe_step(self, configuration: Configuration) -> Step:
        requests = self._planner.blocks_for(configuration) + WARM_UP_REQUESTS
        return Step(self._process_seconds(configuration, requests), partial(self._probe, configuration))

    def race_seconds(self, configuration: Configuration) -> float:
        """What this configuration adds to the shortest possible race, with a tenth to spare."""
        return 1.1 * LEAST_REPLICATES * self._process_seconds(configuration, REQUESTS_PER_REPLICATE)

    def _steps_needed(self, leader: Configuration) -> Iterator[Step]:
        """The probes and checks that the result needs if this stays the leader, the most important first."""
        planner, checker = self._planner, self.checker
        finer = planner.fastest(lambda each: is_finer(each, leader, self._models))
        smaller = planner.fastest(
            lambda each: is_smaller(planner.peak_bytes(each), planner.peak_bytes(leader))
        )
        for each in dict.fromkeys(filter(None, (leader, finer, smaller))):
            if each == leader:
                is_worth_checking = True
            elif each == finer:
                is_worth_checking = ties_with(planner.seconds(each), planner.seconds(leader), self._workload)
            else:
                is_worth_checking = checker.seconds_for(each) <= MOST_FOR_CHECKING_A_SMALLER_ONE * self.budget
            if each not in planner.counts:
                yield self._probe_step(each)
            elif is_worth_checking and not checker.evidence_for(each):
                yield Step(checker.seconds_for(each), partial(self._check, each))

    def probe_nearest(self, start: Configuration) -> None:
        """Probes the configurations most like `start`, until one has run or none is left."""

        def distance(each: Configuration) -> int:
            return sum(ours != theirs for ours, theirs in zip(astuple(each), astuple(start), strict=True))

        while not self._planner.probes and (remaining := self._planner.remaining()):
            self._probe(min(remaining, key=distance))

    def probe_each(self) -> None:
        for each in self._planner.configurations:
            if each not in self._planner.dropped:
                self._probe(each)

    def _next_step(self, free_probes: int) -> Step | None:
        planner = self._planner
        leader, challenger = planner.leader(), planner.next_to_probe()
        self.is_settled = challenger is None
        probe = self._probe_step(challenger) if challenger else None
        if probe and len(planner.probes) < free_probes:
            return probe
        if not leader:
            return probe if self.seconds_left > 0 else None
        needed = list(self._steps_needed(leader))
        alone = self.race_seconds(leader)
        kept_for_the_race = max(min(USUAL_RACE_SIZE * alone, MOST_FOR_THE_RACE * self.budget), alone)
        spare = self.seconds_left - kept_for_the_race
        can_probe = probe is not None and probe.seconds + sum(step.seconds for step in needed) <= spare
        can_ship = planner.fastest(lambda each: each in planner.counts and self.checker.has_passed(each))
        if not can_ship and (not can_probe or self.seconds_spent > FIRST_CHECK_AT * self.budget):
            return needed[0]
        if can_probe:
            return probe
        return next((step for step in needed if step.seconds <= spare), None)

    def search(self, free_probes: int = 0) -> None:
        """Until there are `free_probes` probes in all, a useful probe is made even if the budget is spent."""
        if not self._planner.probes:
            self.is_settled = True  # Nothing in the space runs.
            return
        with bar("Searching", unit=" steps") as progress:
            while step := self._next_step(free_probes):
                step.run()
                progress.update()
