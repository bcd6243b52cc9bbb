"""Running experiments until one reproduces the candidate.

A cause that holds as a general rule joins the baseline, the replica against which later inputs are shrunk.
Otherwise a fault that touches every text would hide all the others.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import combinations
from typing import NamedTuple

from edgeproof.conformance import builtin_corpus
from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.diagnosis.experiment import CharacterEdit, Edit, Experiment
from edgeproof.conformance.diagnosis.frame_experiments import frame_experiments
from edgeproof.conformance.diagnosis.replica import Replica
from edgeproof.conformance.diagnosis.sentencepiece import SentencePiece
from edgeproof.conformance.diagnosis.text_experiments import suspects, text_experiments
from edgeproof.conformance.diagnosis.token_experiments import added_token_experiments, model_experiments
from edgeproof.conformance.protocol import Case, Mode, Pair, characters_of
from edgeproof.conformance.reference import Reference

LONGEST_FOR_LOCAL = 400
_CONTEXTS = ("a{0}b", " {0}", "{0}'s", "1{0}234", "the{0}ing", "a {0} b", "{0}{0}", ".{0}.")
Observation = tuple[Mode, Case, bytes]


class Trial(NamedTuple):
    experiment: Experiment
    edit: Edit

    @property
    def character(self) -> str | None:
        return self.edit.character if isinstance(self.edit, CharacterEdit) else None


def _apply(replica: Replica, trials: Iterable[Trial]) -> Replica:
    return reduce(lambda changed, trial: trial.edit(changed), trials, replica)


def _with_plain_characters(case: Case) -> list[Case]:
    if isinstance(case, Pair):
        return [
            *(case._replace(query=str(text)) for text in _with_plain_characters(case.query)),
            *(case._replace(document=str(text)) for text in _with_plain_characters(case.document)),
        ]
    return [case.replace(character, plain) for character in suspects(case) for plain in ("a", "1", ".", "")]


class Laboratory:
    def __init__(self, candidate: Candidate, reference: Reference) -> None:
        self._candidate, self._reference = candidate, reference
        self.sentencepiece = SentencePiece.beside(reference)
        self.original = self.baseline = Replica.of(reference)
        self._experiments = [
            *frame_experiments(self.original),
            *added_token_experiments(),
            *text_experiments(self.original, self.sentencepiece),
            *model_experiments(self.original),
        ]
        self._rules: list[Trial] = []
        self._baseline_without: list[Replica] = []
        self._confirmed_locally: list[Experiment] = []
        self._panels: dict[Mode, list[Observation]] = {}

    def _observe(self, mode: Mode, cases: Sequence[Case]) -> list[Observation]:
        answers = self._candidate.ask(mode, self._reference.requests(mode, cases), give_up=lambda: True)
        return [
            (mode, case, answer)
            for case, answer in zip(cases, answers, strict=False)
            if isinstance(answer, bytes)
        ]

    def _panel(self, mode: Mode) -> list[Observation]:
        """The candidate's answers on varied short texts, which a general rule must not contradict."""
        if mode not in self._panels:
            corpus = builtin_corpus
            texts = [
                "",
                "a",
                "A b",
                " a  b\n",
                "it's 12345",
                "IT'S",
                "a\r\n\nb",
                "3+4",
                "(x.y)",
                "unbelievably",
                "中文",
            ]
            texts += [
                text
                for token in self._reference.added_tokens[:3]
                for text in (token, f"a {token} b", f"a{token}b")
            ]
            texts += [
                word for sentence in corpus.ORDINARY for word in sentence.split()[:2]
            ] + corpus.ODD_LETTERS
            texts += [f"a{odd}b" for odd in corpus.EMOJI + corpus.SPACES + corpus.INVISIBLES]
            cases: list[Case] = list(texts)
            if mode.task == "pair":
                least = self._reference.pair_encoder.least_max_len
                cases = [
                    Pair("a b c"[:n], "d e f g"[:m], least + room)
                    for n in (0, 1, 5)
                    for m in (0, 3, 7)
                    for room in range(9)
                ]
                cases += [Pair(text, "", 32) for text in texts]
            self._panels[mode] = self._observe(mode, cases)
        return self._panels[mode]

    def _is_general(self, mode: Mode, changed: Replica, controls: Sequence[Observation]) -> bool:
        panel = [seen for each in {mode, *self._panels} for seen in self._panel(each)]
        return all(changed.gives(*seen) or not self.baseline.gives(*seen) for seen in [*controls, *panel])

    def _trials(
        self, experiments: Iterable[Experiment], seen: Observation, longest: int = LONGEST_FOR_LOCAL
    ) -> Iterator[Trial]:
        mode, case, actual = seen
        short = len(characters_of(case)) <= longest
        adopted = {trial.experiment for trial in self._rules}
        for experiment in experiments:
            if (
                mode.task in experiment.tasks
                and experiment not in adopted
                and (short or experiment.scope != "local")
            ):
                yield from (Trial(experiment, edit) for edit in experiment.edits(self.baseline, case, actual))

    def _needed_rules(self, seen: Observation, local: Sequence[Trial]) -> list[Trial]:
        without = zip(self._rules, self._baseline_without, strict=True)
        needed = [trial for trial, replica in without if not _apply(replica, local).gives(*seen)]
        if needed or local:
            return needed
        # Two rules can each be enough, and then neither is needed.
        enough = (trial for trial in self._rules if trial.edit(self.original).gives(*seen))
        return [next(enough, self._rules[0])]

    def baseline_with(self, local: Sequence[Trial]) -> Replica:
        return _apply(self.baseline, local)

    def recognise(
        self, seen: Observation, given: Sequence[Trial] = (), longest: int = LONGEST_FOR_LOCAL
    ) -> list[Trial]:
        """The causes confirmed so far that together reproduce this answer. It asks the candidate nothing.

        They are the rules that it needs, the local changes that are `given`, and at most one more.
        """
        replica = self.baseline_with(given)
        if (self._rules or given) and replica.gives(*seen):
            return [*self._needed_rules(seen, given), *given]
        for trial in self._trials(self._confirmed_locally, seen, longest):
            if trial.edit(replica).gives(*seen):
                self._confirmed_locally.sort(key=lambda experiment: experiment is not trial.experiment)
                return [*self._needed_rules(seen, [*given, trial]), *given, trial]
        return []

    def investigate(self, seen: Observation) -> tuple[list[Trial], bool]:
        """The causes of a shrunk disagreement, if any is confirmed, and whether they joined the baseline."""
        mode, case, _ = seen
        if not self.original.gives(mode, case, self._reference.answers(mode, [case])[0]):
            return [], False
        trials = list(self._trials(self._experiments, seen))
        chosen = self._best(seen, [[trial] for trial in trials])
        if not chosen and len(characters_of(case)) <= 32:
            rules = [trial for trial in trials if trial.experiment.scope == "rule"]
            chosen = self._best(
                seen, ([a, b] for a, b in combinations(rules, 2) if a.experiment is not b.experiment), True
            )
        if not chosen:
            return [], False
        found, general = chosen
        if general:
            self._rules += found
            self.baseline = _apply(self.baseline, found)
            self._baseline_without = [
                _apply(self.original, (t for t in self._rules if t is not left)) for left in self._rules
            ]
        elif found[0].experiment not in self._confirmed_locally:
            self._confirmed_locally.append(found[0].experiment)
        return found, general

    def _best(
        self, seen: Observation, options: Iterable[list[Trial]], only_general: bool = False
    ) -> tuple[list[Trial], bool] | None:
        """A tiny input fits many stories. The best one also predicts the candidate in other contexts."""
        mode, case, _ = seen
        fitting = [
            (trials, changed) for trials in options if (changed := _apply(self.baseline, trials)).gives(*seen)
        ]
        if not fitting:
            return None
        nearby: list[Case] = []
        if isinstance(case, Pair):
            nearby += [
                Pair(case.query + q, case.document + d, case.max_len + n)
                for q in ("", " a b")
                for d in ("", " c d e")
                for n in (0, 1, 3)
            ]
        elif len(case) <= LONGEST_FOR_LOCAL:
            nearby += [context.format(case) for context in _CONTEXTS]
        elsewhere = self._observe(mode, nearby)
        # A rule that does not need the input's rare characters must also hold without them.
        controls = self._observe(mode, _with_plain_characters(case))
        ranked = []
        for trials, changed in fitting:
            scope = trials[0].experiment.scope
            general = scope != "local" and self._is_general(mode, changed, controls)
            if general or not (only_general or scope == "fitted"):
                predicted = sum(changed.gives(*other) for other in elsewhere)
                breadth = sum(changed.gives(*other) for other in self._panel(mode)) if general else 0
                ranked.append(((general or scope == "local", predicted, general, breadth), trials, general))
        return max(ranked, key=lambda entry: entry[0])[1:] if ranked else None
