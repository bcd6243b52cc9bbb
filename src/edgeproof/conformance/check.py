"""Comparing a candidate with a reference TSV, id for id."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache
from itertools import chain, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.known_references import reference_behind
from edgeproof.conformance.mismatches import describe, with_tokens
from edgeproof.conformance.protocol import (
    EXPERIMENT_SECONDS,
    Answer,
    Case,
    Mode,
    StoredIds,
    agrees,
    column_text,
    ids_column,
)
from edgeproof.conformance.segments import SegmentTracker
from edgeproof.conformance.tasks import TASKS
from edgeproof.conformance.tsv import ROW_KEYS, read_batches
from edgeproof.results.conformance import CauseRecord, CheckResult, Counts, Mismatch, ReferenceIdentity
from edgeproof.system.files import MIB
from edgeproof.system.progress import bar

if TYPE_CHECKING:
    from edgeproof.conformance.diagnosis.explainer import Explainer
    from edgeproof.conformance.reference import Reference

KEPT_MISMATCHES = 100_000
MAX_CATEGORIES = 200
EXAMPLES = 5
LOOKED_AT = 200  # Examples are chosen from this many mismatches of each category.
MAX_KEPT_BYTES = 32 * MIB


def _as_the_reference_wrote_it(
    reference: "Reference", mode: Mode, case: Case, expected: bytes
) -> Case | None:
    """The input from which the reference writes this row of a TSV, if there is one."""
    if isinstance(
        case, StoredIds
    ):  # A row about decoding holds ids, and experiments need the text behind them.
        ids, case = ids_column(case.ids), column_text(expected)
        if reference.requests(mode, [case]) != [ids]:
            return None
    is_its_answer = reference.answerable(mode, [case]) and agrees(
        expected, reference.answers(mode, [case])[0]
    )
    return case if is_its_answer else None


class LazyExplainer:
    """An `Explainer` that is made at the first mismatch, so that checking a correct port pays nothing for it.

    `open_reference` returns the tokenizer that wrote the TSV. If it returns None, mismatches get no causes.
    """

    def __init__(
        self,
        candidate: Candidate,
        open_reference: Callable[[], "Reference | None"],
        seconds: float = EXPERIMENT_SECONDS,
    ) -> None:
        self._seconds = seconds
        self._candidate, self._open_reference = candidate, cache(open_reference)
        self._explainer: Explainer | None = None

    def add(self, category: str, mode: Mode, case: Case, expected: bytes, actual: Answer) -> None:
        if (reference := self._open_reference()) is None:
            return
        from edgeproof.conformance.diagnosis.explainer import Explainer

        self._explainer = self._explainer or Explainer(self._candidate, reference, self._seconds)
        # Experiments explain a difference from the reference. A row that it did not write would get a false cause.
        if (own_case := _as_the_reference_wrote_it(reference, mode, case, expected)) is not None:
            self._explainer.add(category, mode, own_case, actual)
        else:
            self._explainer.add_unexplained(category, mode, case, actual)

    def causes(self) -> list[CauseRecord]:
        return self._explainer.causes() if self._explainer else []


class _Examples:
    """Chooses a few mismatches to show: from many categories, and each with a different first wrong token."""

    def __init__(self) -> None:
        self._by_category: dict[str, dict[object, Mismatch]] = defaultdict(dict)
        self._looked_at: Counter[str] = Counter()

    def wants(self, category: str) -> bool:
        return self._looked_at[category] < LOOKED_AT and len(self._by_category[category]) < EXAMPLES

    def add(self, category: str, mismatch: Mismatch) -> None:
        self._looked_at[category] += 1
        at = with_tokens(mismatch, None).first_difference
        difference = mismatch.error or str((mismatch.expected[at : at + 1], mismatch.actual[at : at + 1]))
        self._by_category[category].setdefault(difference, mismatch)

    def chosen(self) -> list[Mismatch]:
        in_turn = zip_longest(*(found.items() for found in self._by_category.values()))
        distinct: dict[object, Mismatch] = {}
        for difference, mismatch in filter(None, chain.from_iterable(in_turn)):
            distinct.setdefault(difference, mismatch)
        return sorted(list(distinct.values())[:EXAMPLES], key=lambda mismatch: mismatch.line or 0)


def run_check(
    candidate: Candidate,
    reference: Path,
    keep: int = KEPT_MISMATCHES,
    explainer: LazyExplainer | None = None,
    task_name: str | None = None,
    tokenizer: str | None = None,
) -> CheckResult:
    """Compare the candidate with every row of the TSV `reference`.

    Only the first `keep` mismatches are kept, so that memory does not grow with the file. An `explainer` finds the
    causes of all of them. `task_name` is the task of a TSV that has no `# task:` line. `tokenizer` names the tokenizer
    that wrote the TSV, which is used to spell the tokens of the examples.
    """
    mismatches: list[Mismatch] = []
    totals: Counter[str] = Counter()
    identical: Counter[str] = Counter()
    segments, examples = SegmentTracker(), _Examples()
    kept_bytes = 0
    with bar("Checking", unit=" cases") as progress:
        for batch in read_batches(reference, task_name):
            answers = candidate.ask(batch.mode, batch.requests)
            task = TASKS[batch.mode.task]
            category = batch.settings.get("category", "all")
            name = category if category in totals or len(totals) < MAX_CATEGORIES else "other"
            if task.has_segments:
                segments.record(batch.expected, answers)
            suspects = () if answers == batch.expected else range(len(answers))
            wrong = [index for index in suspects if not agrees(batch.expected[index], answers[index])]
            for index in wrong:
                request, expected = batch.requests[index], batch.expected[index]
                if explainer:
                    explainer.add(
                        category, batch.mode, task.case_of_request(request), expected, answers[index]
                    )
                is_kept = len(mismatches) < keep and kept_bytes <= MAX_KEPT_BYTES
                if is_kept or examples.wants(name):
                    mismatch = describe(batch.mode, task.case_of_request(request), expected, answers[index])
                    mismatch.line = batch.lines[index]
                    if examples.wants(name):
                        examples.add(name, mismatch)
                    if is_kept:
                        mismatches.append(mismatch)
                        kept_bytes += len(request) + len(expected)
            totals[name] += len(answers)
            identical[name] += len(answers) - len(wrong)
            progress.update(len(answers))
    shown = examples.chosen()
    original = reference_behind(batch.settings, tokenizer) if shown or segments.needs_the_tokenizer else None
    has_segments = original.has_segments if original and segments.needs_the_tokenizer else None
    spellings = candidate.spellings() if shown and not original else {}
    settings = {key: value for key, value in batch.settings.items() if key not in ROW_KEYS}
    return CheckResult(
        candidate=candidate.name,
        **candidate.metadata,
        reference=ReferenceIdentity(file=str(reference), **settings),
        total=totals.total(),
        identical=identical.total(),
        segment_ids=segments.state(has_segments),
        categories={name: Counts(total=total, identical=identical[name]) for name, total in totals.items()},
        mismatches=mismatches,
        examples=[with_tokens(each, original, spellings) for each in shown],
        causes=explainer.causes() if explainer else [],
    )
