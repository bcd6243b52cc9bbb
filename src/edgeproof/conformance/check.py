"""Comparing a candidate with a reference TSV, id for id."""

from pathlib import Path

from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.protocol import case_of, describe
from edgeproof.conformance.tsv import read_batches
from edgeproof.files import MIB, Record
from edgeproof.progress import bar

MAX_CATEGORIES = 200
MAX_KEPT_BYTES = 32 * MIB


def check(candidate: Candidate, reference: Path, keep: int = 100_000) -> Record:
    """Count every case, and keep the first `keep` mismatches, so that memory does not grow with the file."""
    mismatches: list[Record] = []
    categories: dict[str, Record] = {}
    kept_bytes = 0
    with bar("Checking", unit=" cases") as progress:
        for batch in read_batches(reference):
            answers = candidate.ask(batch.mode, batch.requests)
            wrong = (
                []
                if answers == batch.expected
                else [i for i, a in enumerate(answers) if a != batch.expected[i]]
            )
            for index in wrong:
                if len(mismatches) >= keep or kept_bytes > MAX_KEPT_BYTES:
                    break
                request, expected = batch.requests[index], batch.expected[index]
                kept_bytes += len(request) + len(expected)
                mismatch = describe(batch.mode, case_of(request), expected, answers[index])
                mismatches.append(mismatch | {"line": batch.lines[index]})
            name = batch.settings.get("category", "all")
            name = name if name in categories or len(categories) < MAX_CATEGORIES else "other"
            counts = categories.setdefault(name, {"total": 0, "identical": 0})
            counts["total"] += len(answers)
            counts["identical"] += len(answers) - len(wrong)
            progress.update(len(answers))
    return {
        "candidate": candidate.name,
        **candidate.facts,
        "reference": {"file": str(reference), **{k: v for k, v in batch.settings.items() if k != "category"}},
        "total": sum(counts["total"] for counts in categories.values()),
        "identical": sum(counts["identical"] for counts in categories.values()),
        "categories": categories,
        "mismatches": mismatches,
    }
