"""The diagnoser for texts, pairs and decoding. Its replica is the reference tokenizer, split into stages."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import combinations, islice

from edgeproof.conformance import builtin_corpus
from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.diagnosis.character_sets import CharacterSet, ProbedCharacter, name_sets
from edgeproof.conformance.diagnosis.diagnoser import ExperimentDiagnoser, OutOfTime
from edgeproof.conformance.diagnosis.experiment import Change, Experiment, Hypothesis, Observation
from edgeproof.conformance.diagnosis.tokenizer.character_experiments import character_experiments
from edgeproof.conformance.diagnosis.tokenizer.details import tokenizer_details
from edgeproof.conformance.diagnosis.tokenizer.frame_experiments import frame_experiments
from edgeproof.conformance.diagnosis.tokenizer.normalizer_experiments import normalizer_experiments
from edgeproof.conformance.diagnosis.tokenizer.replica import Replica
from edgeproof.conformance.diagnosis.tokenizer.sentencepiece import SentencePiece
from edgeproof.conformance.diagnosis.tokenizer.splitter_experiments import PIECES_JOINED, splitter_experiments
from edgeproof.conformance.diagnosis.tokenizer.token_experiments import (
    added_token_experiments,
    model_experiments,
)
from edgeproof.conformance.diagnosis.unicode_tables import is_recent
from edgeproof.conformance.diagnosis.variations import variations_for
from edgeproof.conformance.protocol import ENCODE, Case, Mode, characters_of
from edgeproof.conformance.reference import Reference
from edgeproof.conformance.reference_tokenizer import Stages
from edgeproof.conformance.search import unicode_inputs
from edgeproof.models.file_kinds import SENTENCEPIECE

LONGEST_FOR_TWO_RULES = 32
_PROBE_CONTEXTS = ("a{0}b", " {0}'s{0}123", "{0}")
# NFKC and SentencePiece's character map give different results for these.
_NFKC_EXCEPTIONS = (
    "\u32ff",
    "a\x01\u0301",
    "a\u0301\u0323",
    "\u1100\u1161\u11a8",
    "\uff5e",
    "\uab69",
)


@cache
def _sample_texts() -> list[str]:
    """The samples: a few of each class of character, each block of ideographs, and each kind of composition."""
    edges = [text[1] for text in unicode_inputs.class_edges()]
    blanks = [*builtin_corpus.SPACES, *builtin_corpus.INVISIBLES]
    characters = [*edges[::12], *edges[-44:], *blanks]
    around_blanks = (form.format(each) for each in blanks for form in (" {0}'s", "a {0}b"))
    texts = [
        *(f"a{each}b" for each in characters),
        *around_blanks,
        *_NFKC_EXCEPTIONS,
        *islice(unicode_inputs.normal_forms(), 0, None, 100),
    ]
    # A port with older tables would contradict a true rule on characters that it does not know.
    return [text for text in texts if not any(map(is_recent, text))]


class TokenizerDiagnoser(ExperimentDiagnoser[Replica]):
    def __init__(self, candidate: Candidate, reference: Reference, stages: Stages) -> None:
        self._sentencepiece = SentencePiece.beside(reference, stages)
        replica = Replica.of(reference, stages)
        experiments = [
            *frame_experiments(replica),
            *added_token_experiments(),
            *splitter_experiments(replica),
            *normalizer_experiments(replica, self._sentencepiece),
            *character_experiments(replica),
            *model_experiments(replica),
            PIECES_JOINED,
        ]
        details = tokenizer_details(replica)
        super().__init__(
            candidate,
            reference,
            replica,
            (replace(each, details={**details, **each.details}) for each in experiments),
        )

    def sentencepiece_ids(self, mode: Mode, case: Case) -> list[int | None] | None:
        is_the_reference = self._reference.files.kind == SENTENCEPIECE
        if self._sentencepiece is None or is_the_reference or mode.task != ENCODE.task:
            return None
        replica, text = self._original, characters_of(case)
        if any(token.content in text for token in replica.added):
            return None  # SentencePiece does not know the added tokens.
        ids = self._sentencepiece.encode(text)
        return [*replica.before, *ids, *replica.after] if mode.add_special else ids

    def _probe(self, experiment: Experiment, mode: Mode, characters: Sequence[str]) -> list[ProbedCharacter]:
        """What the candidate does with each character, in the contexts where the experiment would change anything."""
        variations, probes = variations_for(mode), []
        cases = [
            variations.case_with(form.format(character))
            for character in characters
            for form in _PROBE_CONTEXTS
        ]
        observed = {seen.case: seen for seen in self._observe(mode, cases)}
        for index, character in enumerate(characters):
            own = cases[index * len(_PROBE_CONTEXTS) :][: len(_PROBE_CONTEXTS)]
            edits = experiment.edits(self._baseline, character, b"")
            replicas = [
                edit(self._baseline) for edit in edits if Change(experiment, edit).character == character
            ]
            hits, is_refuted, is_hidden = [], False, False
            for seen in filter(None, map(observed.get, own)):
                fits = any(replica.reproduces(*seen) for replica in replicas)
                if self._baseline.reproduces(*seen):
                    is_refuted |= not fits
                elif fits:
                    hits.append(seen)
                else:
                    is_hidden = True  # Another fault is at work, and may have caused the hits too.
            probes.append(ProbedCharacter(character, [] if is_hidden else hits, is_refuted))
        return probes

    def character_sets(self, experiment: Experiment, mode: Mode, seen: Iterable[str]) -> list[CharacterSet]:
        try:
            return name_sets(seen, partial(self._probe, experiment, mode))
        except OutOfTime:
            return []

    def _combinations(self, seen: Observation, changes: Sequence[Change]) -> Iterator[Hypothesis]:
        if len(characters_of(seen.case)) <= LONGEST_FOR_TWO_RULES:
            rules = [change for change in changes if change.experiment.kind == "rule"]
            yield from ([a, b] for a, b in combinations(rules, 2) if a.experiment is not b.experiment)

    def _sample_cases(self, mode: Mode) -> Sequence[Case]:
        variations = variations_for(mode)
        return (
            [variations.case_with(text) for text in _sample_texts()] if variations.tracks_characters else []
        )
