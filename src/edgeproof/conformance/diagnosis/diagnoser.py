"""Running experiments until one reproduces the candidate. The package's docstring defines the terms."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, reduce
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import unicodedata2 as unicodedata

from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.diagnosis.character_sets import CharacterSet
from edgeproof.conformance.diagnosis.experiment import Change, Edit, Experiment, Hypothesis, Observation
from edgeproof.conformance.diagnosis.variations import suspect_characters, variations_for
from edgeproof.conformance.protocol import Case, Mode, characters_of, column_ids
from edgeproof.conformance.reference import Reference
from edgeproof.conformance.search.unicode_inputs import CONTEXTS

LONGEST_FOR_LOCAL = 400  # Local experiments are not tried on an input with more characters.
GAINS_PER_LOSS = 20  # A rule may lose one answer for every this many that it gains.
SAMPLES_PER_RULE = 32
MOST_RIVALS = 8
LONGEST_TO_CUT_BY_CHARACTER = 32


class Explanation(NamedTuple):
    changes: list[Change]  # Empty if the cause is unknown.
    is_general: bool  # The changes hold for every input, and are now part of the baseline.


class Diagnoser:
    """What triage asks about a mismatch. This base class has no replica, so it finds every cause unknown."""

    def explains(self, seen: Observation, given: Sequence[Change] = ()) -> bool:
        """Whether the baseline, with the `given` local changes, reproduces this answer."""
        return False

    def recognise(
        self, seen: Observation, given: Sequence[Change] = (), longest: int = LONGEST_FOR_LOCAL
    ) -> list[Change]:
        """The known causes that together reproduce this answer. Empty if they do not.

        They are the baseline's rules that it needs, the `given` local changes, and at most one other local change.
        That one is tried only on an input of up to `longest` characters.
        """
        return []

    def investigate(self, seen: Observation) -> Explanation:
        """Try every experiment on a shrunk mismatch, and remember the causes that are confirmed."""
        return Explanation([], False)

    def character_sets(self, experiment: Experiment, mode: Mode, seen: Iterable[str]) -> list[CharacterSet]:
        """The named sets that hold the characters `seen`, for which this experiment was confirmed."""
        return []

    def answer_with(self, changes: Iterable[Change], mode: Mode, case: Case) -> bytes | None:
        """The answer of a replica that has these changes and no others."""
        return None

    def answer_without(self, changes: Iterable[Change], mode: Mode, case: Case) -> bytes | None:
        """The answer that the candidate would give if these changes were mended, and its other known faults were not."""
        return None

    def sentencepiece_ids(self, mode: Mode, case: Case) -> list[int | None] | None:
        """A second opinion from the SentencePiece model that the reference was converted from, if there is one."""
        return None


class ReplicaLike(Protocol):
    def reproduces(self, mode: Mode, case: Any, answer: bytes) -> bool: ...

    def answer(self, mode: Mode, case: Any) -> bytes | None: ...


R = TypeVar("R", bound=ReplicaLike)


class HypothesisScore(NamedTuple):
    """Ranks the hypotheses that reproduce one shrunk input. The fields are compared in order."""

    gained_nearby: int  # The true cause also shows when the input is put in other contexts.
    is_general: bool  # If a rule and a local change gain as much, the rule says more.
    gained_elsewhere: int  # Of two rules, prefer the one that explains more of the candidate's other answers.


class Tally(NamedTuple):
    """How a hypothesis does on some observations, against the baseline."""

    gained: int  # It reproduces these, and the baseline does not.
    lost: int  # The baseline reproduces these, and it does not.


class OutOfTime(Exception):
    """The candidate's deadline passed before it gave the answers that an experiment needs."""


def _apply(replica: R, changes: Iterable[Change]) -> R:
    return reduce(lambda edited, change: change.edit(edited), changes, replica)


def _without_suspects(text: str) -> list[str]:
    plain_ones = ("a", "1", ".", "")
    return [text.replace(character, plain) for character in suspect_characters(text) for plain in plain_ones]


def _a_little_shorter(text: str) -> list[str]:
    if len(text) <= LONGEST_TO_CUT_BY_CHARACTER:
        return [text[:at] + text[at + 1 :] for at in range(len(text))]
    return [text[: len(text) * eighths // 8] for eighths in (5, 6, 7)]


def _thinned(cases: list[Case], most: int) -> list[Case]:
    """At most this many, evenly spaced."""
    return cases[:: len(cases) // most + 1]


class ExperimentDiagnoser(Diagnoser, Generic[R]):
    """A subclass supplies the replica, its experiments, and a way to combine several experiments."""

    def __init__(
        self, candidate: Candidate, reference: Reference, replica: R, experiments: Iterable[Experiment]
    ) -> None:
        self._candidate, self._reference = candidate, reference
        self._original = self._baseline = replica
        self._experiments = list(experiments)
        self._rules: list[Change] = []  # Those of the baseline.
        self._baseline_without: list[R] = []  # For each rule, the replica with all the other rules.
        self._confirmed_local: list[Experiment] = []
        self._faulty_characters: set[str] = set()
        self._measured_edits: dict[Experiment, Edit] = {}
        self._controls: dict[Mode, list[Observation]] = {}
        # These three caches depend on the baseline.
        self._baseline_reproduces: Any = lru_cache(4096)(lambda seen: self._baseline.reproduces(*seen))
        self._sample_answers: dict[Mode, list[bytes | None]] = {}
        self._holds_in_contexts: dict[tuple[Experiment, str], bool] = {}

    def explains(self, seen: Observation, given: Sequence[Change] = ()) -> bool:
        return bool(self._rules or given) and _apply(self._baseline, given).reproduces(*seen)

    def recognise(
        self, seen: Observation, given: Sequence[Change] = (), longest: int = LONGEST_FOR_LOCAL
    ) -> list[Change]:
        if self.explains(seen, given):
            return [*self._needed_rules(seen, given), *given]
        replica = _apply(self._baseline, given)
        changes = self._changes(self._confirmed_local, seen, longest)
        # Changes to two characters can give the same answer. Prefer a character that has failed before.
        for change in sorted(changes, key=lambda change: change.character not in self._faulty_characters):
            if change.edit(replica).reproduces(*seen) and self._holds_for_its_character(seen.mode, change):
                # Try this experiment first next time, since similar inputs come together.
                self._confirmed_local.sort(key=lambda experiment: experiment is not change.experiment)
                return self._causes_with(seen, given, change)
        return []

    def investigate(self, seen: Observation) -> Explanation:
        mode, case, _ = seen
        if not self._original.reproduces(mode, case, self._reference.answers(mode, [case])[0]):
            # The replica itself is wrong on this input, so it can prove nothing.
            return Explanation([], False)
        try:
            changes = [self._measured(mode, change) for change in self._changes(self._experiments, seen)]
            causes = [[change] for change in changes if change.experiment.kind != "symptom"]
            symptoms = [[change] for change in changes if change.experiment.kind == "symptom"]
            found = (
                self._best(seen, causes)
                or self._best(seen, self._combinations(seen, changes))
                or self._best(seen, symptoms)
            )
        except OutOfTime:
            found = None
        if not found:
            return Explanation([], False)
        self._remember(found)
        first = found.changes[0]
        return Explanation(self._causes_with(seen, [], first), False) if first.character else found

    def answer_with(self, changes: Iterable[Change], mode: Mode, case: Case) -> bytes | None:
        return _apply(self._original, changes).answer(mode, case)

    def answer_without(self, changes: Iterable[Change], mode: Mode, case: Case) -> bytes | None:
        mended = list(changes)
        return self.answer_with((rule for rule in self._rules if rule not in mended), mode, case)

    # ---- For subclasses

    def _combinations(self, seen: Observation, changes: Sequence[Change]) -> Iterable[Hypothesis]:
        """Hypotheses of several changes, for an input that no single change explains."""
        raise NotImplementedError

    def _control_cases(self, mode: Mode) -> Sequence[Case]:
        return variations_for(mode).controls(self._reference)

    def _sample_cases(self, mode: Mode) -> Sequence[Case]:
        return ()

    def _observe(self, mode: Mode, cases: Sequence[Case]) -> list[Observation]:
        """Ask the candidate. Inputs that the reference rejects, or on which the candidate fails, are left out."""
        cases = self._reference.answerable(mode, cases)
        answers = self._candidate.ask(mode, self._reference.requests(mode, cases), give_up=lambda: True)
        if len(answers) < len(cases) and self._candidate.is_late:
            raise OutOfTime
        return [
            Observation(mode, case, answer)
            for case, answer in zip(cases, answers, strict=False)
            if isinstance(answer, bytes)
        ]

    def _changes(
        self,
        experiments: Iterable[Experiment],
        seen: Observation,
        longest: int = LONGEST_FOR_LOCAL,
        replica: R | None = None,
    ) -> Iterator[Change]:
        """The changes that these experiments propose for an observation."""
        mode, case, answer = seen
        is_short = len(characters_of(case)) <= longest
        in_baseline = {rule.experiment for rule in self._rules if rule.experiment.kind == "rule"}
        for experiment in experiments:
            if mode.task not in experiment.tasks or experiment in in_baseline:
                continue
            if is_short or experiment.kind in ("rule", "fitted"):
                for edit in experiment.edits(replica or self._baseline, case, answer):
                    yield Change(experiment, edit)

    # ---- Choosing among hypotheses

    def _measured(self, mode: Mode, change: Change) -> Change:
        """The change with its measured edit, if its experiment has to measure a threshold."""

        def ids_of(text: str) -> list[int]:
            observed = self._observe(mode, [variations_for(mode).case_with(text)])
            return [id for seen in observed for id in column_ids(seen.answer.partition(b"\t")[0])]

        if (measure := change.experiment.measure) is None:
            return change
        if change.experiment not in self._measured_edits:
            self._measured_edits[change.experiment] = measure(ids_of)
        return change._replace(edit=self._measured_edits[change.experiment])

    def _best(self, seen: Observation, hypotheses: Iterable[Hypothesis]) -> Explanation | None:
        """Of the hypotheses that reproduce `seen`, the one that best predicts the candidate on other inputs."""
        mode, case, _ = seen
        edited = ((hypothesis, _apply(self._baseline, hypothesis)) for hypothesis in hypotheses)
        fitting = [(hypothesis, replica) for hypothesis, replica in edited if replica.reproduces(*seen)]
        if not fitting:
            return None
        variations = variations_for(mode)
        nearby = self._observe(mode, variations.nearby(case))
        # A rule that does not depend on the input's rare characters must also hold without them.
        plainer = self._observe(mode, variations.edited(case, _without_suspects))
        shorter = self._observe(mode, variations.edited(case, _a_little_shorter))
        ranked = []
        for hypothesis, replica in fitting:
            # Reject a hypothesis that also breaks a shorter input, which the candidate gets right.
            if hypothesis[0].experiment.kind in ("fitted", "local") and self._tally(replica, shorter).lost:
                continue
            if score := self._score(hypothesis, replica, mode, nearby, plainer):
                ranked.append((score, hypothesis))
        if not ranked:
            return None
        ranked.sort(key=lambda entry: entry[0], reverse=True)
        best_score, best = ranked[0]
        if not best_score.is_general:
            return Explanation(best, False)
        rivals = [
            hypothesis
            for score, hypothesis in ranked
            if score.is_general and score.gained_nearby == best_score.gained_nearby
        ]
        return Explanation(self._break_tie(mode, rivals), True)

    def _score(
        self,
        hypothesis: Hypothesis,
        replica: R,
        mode: Mode,
        nearby: Sequence[Observation],
        plainer: Sequence[Observation],
    ) -> HypothesisScore | None:
        """None if other inputs contradict the hypothesis, or give it no support. `replica` has its changes."""
        kind, near = hypothesis[0].experiment.kind, self._tally(replica, nearby)
        if kind == "symptom":
            return HypothesisScore(0, False, 0)
        if (kind == "fitted" or len(hypothesis) > 1) and not near.gained:
            return None  # Such a hypothesis can fit almost any one answer, so it must predict another.
        if kind == "local":
            holds = not near.lost and self._holds_for_its_character(mode, hypothesis[0])
            return HypothesisScore(near.gained, False, 0) if holds else None
        controls = [seen for each in {mode, *self._controls} for seen in self._observed_controls(each)]
        far = self._tally(replica, [*plainer, *controls, *self._affected_samples(mode, replica)])
        # A few losses are allowed: the candidate may have a second fault that cancels this one on some inputs.
        holds = (near.lost + far.lost) * GAINS_PER_LOSS <= near.gained + far.gained
        return HypothesisScore(near.gained - near.lost, True, far.gained - far.lost) if holds else None

    def _tally(self, replica: R, observations: Iterable[Observation]) -> Tally:
        outcomes = Counter(
            (self._baseline_reproduces(seen), replica.reproduces(*seen)) for seen in observations
        )
        return Tally(gained=outcomes[False, True], lost=outcomes[True, False])

    def _holds_for_its_character(self, mode: Mode, change: Change) -> bool:
        """Whether a change to one character also holds for that character in other contexts.

        To save time, only one rare character of each Unicode category is tested.
        """
        if (character := change.character) is None:
            return True
        is_common = character.isascii() or character.isspace()
        key = change.experiment, character if is_common else unicodedata.category(character)
        if key not in self._holds_in_contexts:
            cases = [variations_for(mode).case_with(context.format(character)) for context in CONTEXTS]
            try:
                observed = self._observe(mode, cases)
            except OutOfTime:
                return False
            self._holds_in_contexts[key] = not self._tally(change.edit(self._baseline), observed).lost
        return self._holds_in_contexts[key]

    def _observed_controls(self, mode: Mode) -> list[Observation]:
        if mode not in self._controls:
            self._controls[mode] = self._observe(mode, self._control_cases(mode))
        return self._controls[mode]

    def _affected_samples(self, mode: Mode, replica: R) -> list[Observation]:
        """Some samples on which `replica` differs from the baseline. On these, the candidate can contradict it."""
        samples = self._sample_cases(mode)
        if mode not in self._sample_answers:
            self._sample_answers[mode] = [self._baseline.answer(mode, case) for case in samples]
        answered = zip(samples, self._sample_answers[mode], strict=True)
        affected = [case for case, before in answered if replica.answer(mode, case) != before]
        return self._observe(mode, _thinned(affected, SAMPLES_PER_RULE))

    def _break_tie(self, mode: Mode, rivals: Sequence[Hypothesis]) -> Hypothesis:
        """The rule that does best on the samples where the rivals disagree. If that ties too, the first."""
        replicas = [_apply(self._baseline, hypothesis) for hypothesis in rivals[:MOST_RIVALS]]
        samples = self._sample_cases(mode) if len(replicas) > 1 else ()
        disputed = [case for case in samples if len({replica.answer(mode, case) for replica in replicas}) > 1]
        observed = self._observe(mode, _thinned(disputed, 4 * SAMPLES_PER_RULE))
        scores = [sum(replica.reproduces(*seen) for seen in observed) for replica in replicas]
        return rivals[scores.index(max(scores))]

    # ---- Keeping what was confirmed

    def _remember(self, found: Explanation) -> None:
        if found.is_general:
            self._add_to_baseline(found.changes)
            return
        experiment = found.changes[0].experiment
        # A symptom is not remembered, since it would also match inputs whose cause can still be found.
        if experiment.kind != "symptom" and experiment not in self._confirmed_local:
            self._confirmed_local.append(experiment)

    def _add_to_baseline(self, rules: Sequence[Change]) -> None:
        self._rules += rules
        self._baseline = _apply(self._baseline, rules)
        self._baseline_without = [
            _apply(self._original, (rule for rule in self._rules if rule is not left_out))
            for left_out in self._rules
        ]
        self._baseline_reproduces.cache_clear()
        self._sample_answers.clear()
        self._holds_in_contexts.clear()

    def _causes_with(self, seen: Observation, given: Sequence[Change], local: Change) -> list[Change]:
        """The causes of an answer that the baseline reproduces once `given` and `local` are added to it."""
        mode, case, _ = seen
        rules = self._needed_rules(seen, [*given, local])
        if local.character:
            self._faulty_characters.add(local.character)
            # A change that has no effect without a rule is an exception to that rule, and not a separate fault.
            if rules and self.answer_with([local], mode, case) == self.answer_with([], mode, case):
                return [*rules, *given]
        return [*rules, *given, local]

    def _needed_rules(self, seen: Observation, local: Sequence[Change]) -> list[Change]:
        """The baseline's rules without which this answer is not reproduced."""
        without = zip(self._rules, self._baseline_without, strict=True)
        needed = [rule for rule, replica in without if not _apply(replica, local).reproduces(*seen)]
        if needed or local:
            return needed
        # If either of two rules is enough, neither is needed. Name the first.
        enough = (rule for rule in self._rules if rule.edit(self._original).reproduces(*seen))
        return [next(enough, self._rules[0])]
