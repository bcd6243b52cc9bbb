"""Encoding the same inputs with the reference, with the candidate, and with each of the candidate's faults alone."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.corpus import CORPUS_CATEGORY
from edgeproof.conformance.diagnosis.explainer import Explainer
from edgeproof.conformance.left_out import LeftOutTally
from edgeproof.conformance.protocol import Case, Failure, Mode, agrees
from edgeproof.conformance.reference import Reference
from edgeproof.conformance.tasks import TASKS
from edgeproof.errors import EdgeproofError
from edgeproof.results.conformance import CauseRecord, LeftOut
from edgeproof.system.progress import bar

ASKED_TWICE = 16
T = TypeVar("T")


class Fault(NamedTuple):
    id: str
    cause: str
    answers: list[bytes]


class Encodings(NamedTuple):
    """Each list has an answer for each input, in the adapter protocol's columns."""

    reference: list[bytes]
    candidate: list[bytes]
    faults: list[Fault]
    unexplained: int  # How many inputs have a fault with no known cause.
    extents: list[CauseRecord]


def _candidates_answers(
    candidate: Candidate, reference: Reference, mode: Mode, cases: Sequence[Case]
) -> list[bytes]:
    requests, answers = reference.requests(mode, cases), []
    for case, answer in zip(cases, candidate.ask(mode, requests), strict=True):
        if isinstance(answer, Failure):
            shown = TASKS[mode.task].show(mode, case)
            raise EdgeproofError(
                f"The candidate gives no encoding of {shown} ({answer.detail}). Fix that first."
            )
        answers.append(answer)
    candidate.ask_again(mode, dict(zip(requests[:ASKED_TWICE], answers, strict=False)))
    if candidate.changed_answers:
        raise EdgeproofError(
            "The candidate gives two answers to one input, so no harm can be measured. `edgeproof hunt` shows which."
        )
    return answers


def without_refused(
    queries: Sequence[T], lines: Sequence[int | None], refusals: Sequence[str | None]
) -> tuple[list[T], list[LeftOut]]:
    """The queries that the reference can encode, and a record of the others. A built-in one has no line."""
    tally = LeftOutTally()
    tally.add(lines, refusals)
    if not (kept := [query for query, refusal in zip(queries, refusals, strict=True) if refusal is None]):
        raise EdgeproofError(tally.nothing_left_message())
    return kept, tally.records()


def encode(candidate: Candidate, reference: Reference, mode: Mode, cases: Sequence[Case]) -> Encodings:
    """The reference must refuse none of the cases."""
    candidate.begin_job()
    right, given = reference.answers(mode, cases), _candidates_answers(candidate, reference, mode, cases)
    explainer = Explainer(candidate, reference)
    wrong = [index for index in range(len(cases)) if not agrees(right[index], given[index])]
    groups = {
        index: explainer.add(CORPUS_CATEGORY, mode, cases[index], given[index])
        for index in bar("Finding causes", iterable=wrong)
    }
    faults = []
    for group, extent in explainer.confirmed():
        answers = list(right)
        for index, found in groups.items():
            # If this is the input's only fault, the candidate's own answer shows its effect.
            is_alone = found == [group]
            answers[index] = (
                given[index]
                if is_alone
                else explainer.answer_with_only(group, mode, cases[index]) or right[index]
            )
        faults.append(Fault(extent.id, extent.cause, answers))
    unexplained = sum(any(group.experiment is None for group in found) for found in groups.values())
    return Encodings(right, given, faults, unexplained, explainer.causes())
