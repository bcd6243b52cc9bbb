"""Comparing a candidate with a reference TSV, id for id."""

from pathlib import Path
from typing import TYPE_CHECKING

from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.protocol import agrees, case_of, describe
from edgeproof.conformance.segments import SegmentWatch
from edgeproof.conformance.tsv import read_batches
from edgeproof.errors import EdgeproofError
from edgeproof.system.files import MIB, Record
from edgeproof.system.progress import bar

if TYPE_CHECKING:
    from edgeproof.conformance.diagnosis.explainer import Explainer

MAX_CATEGORIES = 200
MAX_KEPT_BYTES = 32 * MIB


def _has_segments(tokenizer: str | None) -> bool | None:
    from edgeproof.conformance.reference import Reference

    try:
        return Reference(tokenizer).has_segments if tokenizer else None
    except EdgeproofError:
        return None


def check(
    candidate: Candidate, reference: Path, keep: int = 100_000, explainer: "Explainer | None" = None
) -> Record:
    """Count every case, and keep the first `keep` mismatches, so that memory does not grow with the file.

    An `explainer` gives every mismatch its causes, kept or not.
    """
    mismatches: list[Record] = []
    categories: dict[str, Record] = {}
    segments = SegmentWatch()
    kept_bytes = 0
    with bar("Checking", unit=" cases") as progress:
        for batch in read_batches(reference):
            answers = candidate.ask(batch.mode, batch.requests)
            category = batch.settings.get("category", "all")
            if batch.mode.task == "pair":
                segments.see(batch.expected, answers)
            suspects = () if answers == batch.expected else range(len(answers))
            wrong = [index for index in suspects if not agrees(batch.expected[index], answers[index])]
            for index in wrong:
                request, expected = batch.requests[index], batch.expected[index]
                if explainer:
                    explainer.add(category, batch.mode, case_of(request), answers[index])
                if len(mismatches) < keep and kept_bytes <= MAX_KEPT_BYTES:
                    kept_bytes += len(request) + len(expected)
                    mismatch = describe(batch.mode, case_of(request), expected, answers[index])
                    mismatches.append(mismatch | {"line": batch.lines[index]})
            name = category if category in categories or len(categories) < MAX_CATEGORIES else "other"
            counts = categories.setdefault(name, {"total": 0, "identical": 0})
            counts["total"] += len(answers)
            counts["identical"] += len(answers) - len(wrong)
            progress.update(len(answers))
    has_segments = _has_segments(batch.settings.get("tokenizer")) if segments.needs_the_tokenizer else None
    return {
        "candidate": candidate.name,
        **candidate.facts,
        "reference": {"file": str(reference), **{k: v for k, v in batch.settings.items() if k != "category"}},
        "total": sum(counts["total"] for counts in categories.values()),
        "identical": sum(counts["identical"] for counts in categories.values()),
        "segment_ids": segments.state(has_segments),
        "categories": categories,
        "mismatches": mismatches,
        "causes": explainer.causes() if explainer else [],
    }
