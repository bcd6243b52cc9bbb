"""Running experiments until one reproduces the candidate.

A cause that holds as a general rule joins the baseline, the replica against which later inputs are shrunk.
Otherwise a fault that touches every text would hide all the others.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, reduce
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import unicodedata2 as unicodedata

from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.diagnosis.character_experiments import suspects
from edgeproof.conformance.diagnosis.experiment import Edit, Experiment
from edgeproof.conformance.diagnosis.laboratory import (
    LONGEST_FOR_LOCAL,
    Explanation,
    Laboratory,
    Observation,
    Trial,
)
from edgeproof.conformance.protocol import Case, Mode, characters_of, column_ids
from edgeproof.conformance.reference import Reference
from edgeproof.conformance.search.unicode_inputs import CONTEXTS
from edgeproof.conformance.tasks import TASKS

GAINS_FOR_A_LOSS = 20
TELLING_INPUTS = 32
MOST_RIVALS = 8
LONGEST_TO_PICK_APART = 32


class Changeable(Protocol):
    def gives(self, mode: Mode, case: Any, answer: bytes) -> bool: ...

    def answer(self, mode: Mode, case: Any) -> bytes | None: ...


R = TypeVar("R", bound=Changeable)


class Merit(NamedTuple):
    """How good a story is, among those that fit one tiny input. The fields are compared in order."""

    predicted_nearby: int  # The true cause also shows when the input stands in other contexts.
    is_general: bool  # If a rule and a local change predict as much, the rule says more.
    predicted_on_panel: int  # Between two rules, the one that explains more of the candidate.


class Tally(NamedTuple):
    """Of the candidate's answers, how many a change newly predicts, and how many it no longer does."""

    gained: int
    spoilt: int


class OutOfTime(Exception):
    """The candidate's deadline passed, so an experiment lacks answers that it needs."""


def _apply(replica: R, trials: Iterable[Trial]) -> R:
    return reduce(lambda changed, trial: trial.edit(changed), trials, replica)


def _with_plain_characters(text: str) -> list[str]:
    return [text.replace(character, plain) for character in suspects(text) for plain in ("a", "1", ".", "")]


def _a_little_shorter(text: str) -> list[str]:
    if len(text) <= LONGEST_TO_PICK_APART:
        return [text[:at] + text[at + 1 :] for at in range(len(text))]
    return [text[: len(text) * eighths // 8] for eighths in (5, 6, 7)]


class ExperimentLaboratory(Laboratory, Generic[R]):
    """A subclass brings the replica, its experiments, a panel, and a way to combine several experiments."""

    def __init__(
        self, candidate: Candidate, reference: Reference, replica: R, experiments: Iterable[Experiment]
    ) -> None:
        self._candidate, self._reference = candidate, reference
        self._original = self._baseline = replica
        self._experiments = list(experiments)
        self._rules: list[Trial] = []
        self._baseline_without: list[R] = []  # For each rule, the baseline with all the others.
        self._confirmed_locally: list[Experiment] = []
        self._baseline_gives: Any = lru_cache(4096)(lambda seen: self._baseline.gives(*seen))
        self._measures: dict[Experiment, Edit] = {}
        self._blamed: set[str] = set()
        self._pool_answers: dict[Mode, list[bytes | None]] = {}
        self._borne_out: dict[tuple[Experiment, str], bool] = {}
        self._panels: dict[Mode, list[Observation]] = {}

    def explains(self, seen: Observation, given: Sequence[Trial] = ()) -> bool:
        return bool(self._rules or given) and _apply(self._baseline, given).gives(*seen)

    def recognise(
        self, seen: Observation, given: Sequence[Trial] = (), longest: int = LONGEST_FOR_LOCAL
    ) -> list[Trial]:
        if self.explains(seen, given):
            return [*self._needed_rules(seen, given), *given]
        replica = _apply(self._baseline, given)
        trials = self._trials(self._confirmed_locally, seen, longest)
        # Two rare characters can fit the same answer, and one that has failed before is the likelier.
        for trial in sorted(trials, key=lambda trial: trial.character not in self._blamed):
            if trial.edit(replica).gives(*seen) and self._suits_its_character(seen[0], trial):
                # What explained the last input is the likeliest to explain the next.
                self._confirmed_locally.sort(key=lambda experiment: experiment is not trial.experiment)
                return self._credited(seen, given, trial)
        return []

    def investigate(self, seen: Observation) -> Explanation:
        mode, case, _ = seen
        if not self._original.gives(mode, case, self._reference.answers(mode, [case])[0]):
            return Explanation([], False)  # The replica itself is wrong here, so it can prove nothing.
        try:
            trials = [self._measured(mode, trial) for trial in self._trials(self._experiments, seen)]
            found = self._best(seen, [[trial] for trial in trials if trial.experiment.scope != "symptom"])
            found = found or self._best(seen, self._combinations(seen, trials))
            found = found or self._best(
                seen, [[trial] for trial in trials if trial.experiment.scope == "symptom"]
            )
        except OutOfTime:
            return Explanation([], False)
        if not found:
            return Explanation([], False)
        self._adopt(found)
        local = found.trials[0]
        return Explanation(self._credited(seen, [], local), False) if local.character else found

    def _combinations(self, seen: Observation, trials: Sequence[Trial]) -> Iterable[list[Trial]]:
        """Stories of several changes, for an input that no single one explains."""
        raise NotImplementedError

    def _panel_cases(self, mode: Mode) -> Sequence[Case]:
        """Varied short inputs, which a general rule must not contradict."""
        raise NotImplementedError

    def _adopt(self, found: Explanation) -> None:
        if found.is_general:
            self._rules += found.trials
            self._baseline = _apply(self._baseline, found.trials)
            self._baseline_gives.cache_clear()
            self._borne_out.clear()
            self._pool_answers.clear()
            self._baseline_without = [
                _apply(self._original, (rule for rule in self._rules if rule is not left))
                for left in self._rules
            ]
        elif (experiment := found.trials[0].experiment) not in self._confirmed_locally:
            # A symptom would also fit what a cause that is not yet known explains.
            self._confirmed_locally += [experiment] * (experiment.scope != "symptom")

    def alone(self, trials: Iterable[Trial], mode: Mode, case: Case) -> bytes | None:
        return _apply(self._original, trials).answer(mode, case)

    def _measured(self, mode: Mode, trial: Trial) -> Trial:
        def ids_of(text: str) -> list[int]:
            case = TASKS[mode.task].holding(text)
            return [
                id for seen in self._observe(mode, [case]) for id in column_ids(seen[2].partition(b"\t")[0])
            ]

        if (measure := trial.experiment.measure) is None:
            return trial
        if trial.experiment not in self._measures:
            self._measures[trial.experiment] = measure(ids_of)
        return trial._replace(edit=self._measures[trial.experiment])

    def _credited(self, seen: Observation, given: Sequence[Trial], local: Trial) -> list[Trial]:
        """A character that matters only under a known rule is an exception to that rule, and no fault of its own."""
        mode, case, _ = seen
        rules = self._needed_rules(seen, [*given, local])
        if local.character:
            self._blamed.add(local.character)
            if rules and self.alone([local], mode, case) == self.alone([], mode, case):
                return [*rules, *given]
        return [*rules, *given, local]

    def _telling(self, mode: Mode, changed: R) -> list[Observation]:
        """Fresh inputs on which a rule would change the answer, so that the candidate can contradict it."""
        pool = self._pool(mode)
        if mode not in self._pool_answers:
            self._pool_answers[mode] = [self._baseline.answer(mode, case) for case in pool]
        answered = zip(pool, self._pool_answers[mode], strict=True)
        differing = [case for case, usual in answered if changed.answer(mode, case) != usual]
        return self._observe(mode, differing[:: len(differing) // TELLING_INPUTS + 1])

    def _pool(self, mode: Mode) -> Sequence[Case]:
        return ()

    def _tally(self, changed: R, observations: Iterable[Observation]) -> Tally:
        outcomes = Counter((self._baseline_gives(seen), changed.gives(*seen)) for seen in observations)
        return Tally(gained=outcomes[False, True], spoilt=outcomes[True, False])

    def _suits_its_character(self, mode: Mode, trial: Trial) -> bool:
        """A change to one character must predict it in other contexts too. Rare ones are tried once a category."""
        if (character := trial.character) is None:
            return True
        is_common = character.isascii() or character.isspace()
        key = trial.experiment, character if is_common else unicodedata.category(character)
        if key not in self._borne_out:
            try:
                contexts = self._observe(
                    mode, [TASKS[mode.task].holding(form.format(character)) for form in CONTEXTS]
                )
            except OutOfTime:
                return False
            self._borne_out[key] = not self._tally(trial.edit(self._baseline), contexts).spoilt
        return self._borne_out[key]

    def _merit(
        self,
        story: list[Trial],
        changed: R,
        mode: Mode,
        nearby: Sequence[Observation],
        controls: Sequence[Observation],
    ) -> Merit | None:
        """None if other inputs contradict the story, or do not bear it out."""
        scope, near = story[0].experiment.scope, self._tally(changed, nearby)
        if scope == "symptom":
            return Merit(0, False, 0)
        if (scope == "fitted" or len(story) > 1) and not near.gained:
            return None  # It could have fitted anything.
        if scope == "local":
            holds = not near.spoilt and self._suits_its_character(mode, story[0])
            return Merit(near.gained, False, 0) if holds else None
        panel = [seen for each in {mode, *self._panels} for seen in self._panel(each)]
        far = self._tally(changed, [*controls, *panel, *self._telling(mode, changed)])
        # Beside another fault that is not yet known, a true rule can spoil an answer that was right by luck.
        holds = (near.spoilt + far.spoilt) * GAINS_FOR_A_LOSS <= near.gained + far.gained
        return Merit(near.gained - near.spoilt, True, far.gained - far.spoilt) if holds else None

    def _best(self, seen: Observation, stories: Iterable[list[Trial]]) -> Explanation | None:
        """A tiny input fits many stories. The best one also predicts the candidate on other inputs."""
        mode, case, _ = seen
        fitting = [
            (story, replica) for story in stories if (replica := _apply(self._baseline, story)).gives(*seen)
        ]
        if not fitting:
            return None
        task = TASKS[mode.task]
        nearby = self._observe(mode, task.nearby(case))
        # A rule that does not need the input's rare characters must also hold without them.
        controls = self._observe(mode, task.edited(case, _with_plain_characters))
        # The input was shrunk, so the candidate is right on less of it. A story that is not predicts too much.
        shorter = self._observe(mode, task.edited(case, _a_little_shorter))
        ranked = [
            (merit, story)
            for story, replica in fitting
            if story[0].experiment.scope in ("rule", "symptom") or not self._tally(replica, shorter).spoilt
            if (merit := self._merit(story, replica, mode, nearby, controls))
        ]
        if not ranked:
            return None
        ranked.sort(key=lambda entry: entry[0], reverse=True)
        best = ranked[0][0]
        rivals = [story for merit, story in ranked if merit[:2] == best[:2]]
        return Explanation(self._run_off(mode, rivals) if best.is_general else rivals[0], best.is_general)

    def _run_off(self, mode: Mode, stories: Sequence[list[Trial]]) -> list[Trial]:
        """Rules that predict the input equally well meet on the inputs for which they differ. The first wins a tie."""
        replicas = [_apply(self._baseline, story) for story in stories[:MOST_RIVALS]]
        pool = self._pool(mode) if len(replicas) > 1 else ()
        parting = [case for case in pool if len({replica.answer(mode, case) for replica in replicas}) > 1]
        observed = self._observe(mode, parting[:: len(parting) // (4 * TELLING_INPUTS) + 1])
        scores = [sum(replica.gives(*seen) for seen in observed) for replica in replicas]
        return stories[scores.index(max(scores))]

    def _panel(self, mode: Mode) -> list[Observation]:
        if mode not in self._panels:
            self._panels[mode] = self._observe(mode, self._panel_cases(mode))
        return self._panels[mode]

    def _observe(self, mode: Mode, cases: Sequence[Case]) -> list[Observation]:
        cases = self._reference.admitted(mode, cases)
        answers = self._candidate.ask(mode, self._reference.requests(mode, cases), give_up=lambda: True)
        if len(answers) < len(cases) and self._candidate.is_late:
            raise OutOfTime
        return [
            (mode, case, answer)
            for case, answer in zip(cases, answers, strict=False)
            if isinstance(answer, bytes)
        ]

    def _trials(
        self,
        experiments: Iterable[Experiment],
        seen: Observation,
        longest: int = LONGEST_FOR_LOCAL,
        replica: R | None = None,
    ) -> Iterator[Trial]:
        mode, case, actual = seen
        short = len(characters_of(case)) <= longest
        adopted = {trial.experiment for trial in self._rules if trial.experiment.scope == "rule"}
        for experiment in experiments:
            if (
                mode.task in experiment.tasks
                and experiment not in adopted
                and (short or experiment.scope in ("rule", "fitted"))
            ):
                yield from (
                    Trial(experiment, edit)
                    for edit in experiment.edits(replica or self._baseline, case, actual)
                )

    def _needed_rules(self, seen: Observation, local: Sequence[Trial]) -> list[Trial]:
        without = zip(self._rules, self._baseline_without, strict=True)
        needed = [trial for trial, replica in without if not _apply(replica, local).gives(*seen)]
        if needed or local:
            return needed
        # Two rules can each be enough, and then neither is needed.
        enough = (trial for trial in self._rules if trial.edit(self._original).gives(*seen))
        return [next(enough, self._rules[0])]
