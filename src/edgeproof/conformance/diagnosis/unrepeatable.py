"""The causes for a candidate that has given two different answers to one input.

Every experiment assumes that an answer depends on its input alone, so none is run, and no input is shrunk.
"""

from collections.abc import Iterable, Sequence

from edgeproof.conformance.builtin_corpus import ORDINARY
from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.corpus import SENTENCE_CATEGORY
from edgeproof.conformance.diagnosis.diagnoser import Diagnoser
from edgeproof.conformance.diagnosis.findings import extent, finding
from edgeproof.conformance.diagnosis.groups import Group, Groups
from edgeproof.conformance.diagnosis.triage import KEPT_EXAMPLES
from edgeproof.conformance.protocol import Answer, Case, Failure, Mode, StoredIds, agrees, characters_of
from edgeproof.conformance.reference import Reference
from edgeproof.conformance.search.searcher import Disagreement
from edgeproof.conformance.tasks import TASKS
from edgeproof.results.conformance import UNEXPLAINED, UNREPEATABLE, CauseRecord, Finding

MARKER = "marker"  # In place of a generator's name, for an input that only the adapter repeated.


def check_causes(
    changed_rows: Iterable[tuple[str, Mode, Case, Answer]], other_rows: int
) -> list[CauseRecord]:
    """Each changed row has its category first. `other_rows` counts the rows that are wrong, but were not seen to change."""
    changed = Group(UNREPEATABLE)
    for row in changed_rows:
        changed.add(*row, is_from_tsv=True)
    others = Group(UNEXPLAINED, count=other_rows, unlisted_inputs=other_rows)
    return [extent(group) for group in (changed, others) if group.count]


def _of_marker(reference: Reference, mode: Mode, request: bytes, answer: Answer) -> Disagreement:
    case: Case = TASKS[mode.task].case_of_request(request)
    if isinstance(case, StoredIds):
        (case,) = reference.decode([case.ids])
    return Disagreement(SENTENCE_CATEGORY if characters_of(case) in ORDINARY else MARKER, mode, case, answer)


def hunt_findings(candidate: Candidate, reference: Reference, found: Sequence[Disagreement]) -> list[Finding]:
    groups = Groups()
    changed: dict[tuple[Mode, bytes], Disagreement] = {}
    for each in sorted(found, key=lambda each: len(characters_of(each.case))):
        key = each.mode, reference.requests(each.mode, [each.case])[0]
        if key in candidate.changed_answers:
            changed.setdefault(key, each)
        else:
            _add(groups.named(each.actual.kind if isinstance(each.actual, Failure) else UNEXPLAINED), each)
    repeats = set()
    for (mode, request), (first, later) in candidate.changed_answers.items():
        each = changed.get((mode, request)) or _of_marker(reference, mode, request, later)
        is_right_again = agrees(reference.answers(mode, [each.case])[0], later)
        _add(groups.named(UNREPEATABLE), each._replace(actual=first if is_right_again else later))
        if not is_right_again:
            repeats.add((mode, each.case))
    return [finding(group, reference, Diagnoser(), repeats) for group in groups.values()]


def _add(group: Group, disagreement: Disagreement) -> None:
    group.add(*disagreement)
    if len(group.examples) < KEPT_EXAMPLES:
        group.examples[disagreement.mode, disagreement.case] = disagreement.actual
