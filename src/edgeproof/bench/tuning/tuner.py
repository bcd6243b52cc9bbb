"""From a deployment and a workload to advice: the search, a fresh race, and what the other choices would cost."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from time import monotonic

from edgeproof.bench.deployment import Deployment
from edgeproof.bench.plan import Cell
from edgeproof.bench.recommend import race
from edgeproof.bench.runner import BudgetSpent, RunnerFailed
from edgeproof.bench.tuning import space
from edgeproof.bench.tuning.choices import is_finer, is_smaller
from edgeproof.bench.tuning.field import Field, Test
from edgeproof.bench.tuning.referee import Referee, within
from edgeproof.bench.tuning.searcher import RACE_ENTRANTS, SettingsSearch
from edgeproof.config.axes import Configuration
from edgeproof.config.schema import Quality, Workload
from edgeproof.results.advice import Alternative, Search
from edgeproof.results.bench import Exclusion, MeasuredCell, RecommendResult, Run
from edgeproof.results.evidence import WeightScore
from edgeproof.system.progress import say
from edgeproof.verdicts import placement
from edgeproof.verdicts.choice import Standings, decide

# Unless a budget is given, it is the greater of these.
USUAL_SECONDS, USUAL_REQUESTS = 100, 40
FOR_SCORING = 0.2
LONGEST_RACE = 1.3  # In shortest races.


class Tuner:
    """Without `scores`, the weight types are scored here: against `yardstick`, which does not compete, or the largest."""

    def __init__(
        self,
        deployment: Deployment,
        workload: Workload,
        limits: Quality,
        scores: Mapping[str, WeightScore] | None = None,
        yardstick: str | None = None,
    ) -> None:
        self._began = monotonic()
        self._deployment, self._workload, self._limits, self._scores, self._yardstick = (
            deployment,
            workload,
            limits,
            scores,
            yardstick,
        )
        self._weights = [weights for weights in deployment.models if weights != yardstick]
        self._field = Field(space.configurations(deployment, workload, self._weights), workload)
        self._searcher = SettingsSearch(deployment, workload, self._field, self._began)
        self._referee = Referee(deployment, limits, workload.prompt_tokens, scores, yardstick)
        self._budget = 0.0

    def _allow(self, seconds: float) -> None:
        self._budget, self._deployment.deadline = seconds, self._began + seconds

    def _search(self, seconds: float | None) -> None:
        deployment, workload, field = self._deployment, self._workload, self._field
        if seconds is not None:
            self._allow(seconds)
        for each in field.configurations:
            if reason := deployment.why_unavailable(Cell(each, workload.work)):
                field.excluded[each] = f"unavailable: {reason}"
        self._searcher.begin_near(
            space.llama_cpp_defaults(deployment, min(self._weights, key=deployment.model_bytes))
        )
        if not field.probes:
            self._searcher.is_settled = True
            return
        first = field.probes[0]
        if seconds is None:
            self._allow(max(USUAL_SECONDS, USUAL_REQUESTS * (first.prefill_s + first.rest_s)))
        say(f"Searching {len(field.remaining()):,} configurations, for at most {self._budget:.0f} s")
        types = 1 if self._scores is not None else len(deployment.models)
        limits = within(
            self._limits,
            FOR_SCORING * self._budget,
            first,
            workload.prompt_tokens,
            workload.output_tokens,
            types,
        )
        self._referee = Referee(deployment, limits, workload.prompt_tokens, self._scores, self._yardstick)
        self._searcher.search(self._referee, self._budget)

    def _fastest_probed(self, *tests: Test) -> Configuration | None:
        return self._field.fastest(
            lambda each: each in self._field.counts and all(test(each) for test in tests)
        )

    def _entrants(self, first_choice: Configuration) -> list[Configuration]:
        """As many as there is time for: the first choice, a finer tie, llama.cpp's defaults and the nearest rival."""
        searcher, has_passed = self._searcher, self._referee.has_passed
        finer = self._fastest_probed(has_passed, is_finer(self._deployment.model_bytes, first_choice))
        tie = finer if finer and searcher.is_a_tie(finer, first_choice) else None
        defaults = space.llama_cpp_defaults(self._deployment, (tie or first_choice).weights)
        rival = self._fastest_probed(has_passed, lambda each: each not in (first_choice, tie, defaults))
        wanted = list(dict.fromkeys(filter(None, (first_choice, tie, defaults, rival))))
        room = round(searcher.seconds_left / searcher.racing_seconds(first_choice) - 0.15)
        return wanted[: min(max(room, 1), RACE_ENTRANTS + 1)]

    def _confirm(self, first_choice: Configuration) -> Run | None:
        entrants = {}
        for each in self._entrants(first_choice):
            with suppress(RunnerFailed):  # The defaults may not run here.
                entrants[each] = self._referee.enough_to_race(each)
        shortest = len(entrants) * self._searcher.racing_seconds(first_choice)
        return race(
            self._deployment,
            self._workload,
            entrants,
            min(0.9 * self._searcher.seconds_left, LONGEST_RACE * shortest),
        )

    def _alternative(
        self, choice: Configuration | None, winner: MeasuredCell, final: Standings
    ) -> Alternative | None:
        raced = next((cell for cell in final.race.measured if cell.configuration == choice), None)
        known = self._referee.knows(choice) if choice else None
        if (
            not choice
            or not (raced or choice in self._field.counts)
            or (raced and not placement.ran_as_asked(raced))
        ):
            return None
        if choice == winner.configuration:
            ratio = low = high = 1.0
        else:
            speed = final.ratio(raced, winner) if raced else self._field.speed(choice, winner.configuration)
            ratio, low, high = speed.ratio, speed.low, speed.high
        return Alternative(
            configuration=choice,
            ratio=ratio,
            low=low,
            high=high,
            is_raced=raced is not None,
            peak_memory_bytes=raced.peak_memory_bytes if raced else self._field.peak_bytes(choice),
            quality=known.quality if known else None,
        )

    def _with_winner(self, advice: RecommendResult, first_choice: Configuration, run: Run) -> RecommendResult:
        field = self._field
        allowed = set(field.remaining())
        entrants = {
            cell.configuration: cell
            for cell in run.measured
            if cell.configuration in allowed and self._referee.has_passed(cell.configuration)
        }
        final = Standings(run, entrants, self._workload, advice.machine.cores)
        field.excluded |= final.excluded | {
            cell.configuration: f"{cell.status}: {cell.reason}" for cell in run.unmeasured
        }
        advice = advice.replace(confirmation=final.race)
        if not final.ranking:
            return advice
        advice = decide(
            advice,
            first_choice,
            final,
            lambda a, b: not self._searcher.is_a_tie(a.configuration, b.configuration),
        )
        assert advice.winner
        chosen = advice.winner.configuration
        choices = {
            "defaults": space.llama_cpp_defaults(self._deployment, chosen.weights),
            "smaller": self._fastest_probed(is_smaller(field, chosen)),
            "better": self._fastest_probed(is_finer(self._deployment.model_bytes, chosen)),
        }
        return advice.replace(
            **{name: self._alternative(each, advice.winner, final) for name, each in choices.items()}
        )

    def _exclusions(self) -> Sequence[Exclusion]:
        field = self._field
        too_late = {each: reason for each in field.counts if (reason := field.past_a_limit(each))}
        return [
            Exclusion(configuration=each, reason=reason)
            for each, reason in (too_late | field.excluded).items()
        ]

    def tune(self, seconds: float | None) -> RecommendResult:
        advice = RecommendResult(
            **self._deployment.provenance().fields(),
            workload=Workload(**self._workload.model_dump()),
            environment=self._deployment.target.settings.environment,
            selection=Run(cells=[], comparisons=[], groups={}),
            confirmation=None,
            winner=None,
            ties=[],
            confirmed=False,
            flags=None,
        )
        is_finished = False
        with suppress(BudgetSpent):
            self._search(seconds)
            first_choice = self._fastest_probed(self._referee.has_passed)
            run = self._confirm(first_choice) if first_choice else None
            is_finished = run is not None or first_choice is None
            if first_choice and run:
                advice = self._with_winner(advice, first_choice, run)
        for weights, model in advice.models.items():
            model.score = self._referee.scores.get(weights)
        search = Search(
            configurations=len(self._field.configurations),
            probes=self._field.probes,
            scored=len(self._referee.evidence),
            budget_s=self._budget,
            seconds=monotonic() - self._began,
            stopped="settled" if is_finished and self._searcher.is_settled else "time",
        )
        return advice.replace(search=search, excluded=self._exclusions())
