"""A disagreement as a record."""

from collections.abc import Mapping
from itertools import takewhile
from os.path import commonprefix
from typing import TYPE_CHECKING

from edgeproof.conformance.protocol import Answer, Case, Failure, Mode
from edgeproof.conformance.tasks import TASKS
from edgeproof.results.conformance import Mismatch
from edgeproof.system.files import Json

if TYPE_CHECKING:
    from edgeproof.conformance.reference import Reference

Spellings = Mapping[int, str]


def describe(mode: Mode, case: Case, expected: bytes, actual: Answer) -> Mismatch:
    task = TASKS[mode.task]
    fields = task.fields(case, expected, None if isinstance(actual, Failure) else actual)
    mismatch = Mismatch(**fields, **mode._asdict(), shown=task.show(mode, case))
    if isinstance(actual, Failure):
        mismatch.error = f"{actual.kind}: {actual.detail}"
    return mismatch


def _spelled(spellings: Spellings, ids: list[int], mask: list[int], segments: list[int]) -> list[str]:
    spelled = []
    for index, id in enumerate(ids):
        notes = ["masked"] * (mask[index : index + 1] == [0]) + [
            f"segment {n}" for n in segments[index : index + 1]
        ]
        spelled.append(spellings.get(id, "?" if spellings else "") + "".join(f" ({note})" for note in notes))
    return spelled


def _alignment(example: Mismatch, spellings: Spellings) -> Json:
    expected, actual = example.expected, example.actual
    if isinstance(expected, str) or isinstance(actual, str):
        return {"first_difference": len(commonprefix([str(expected), str(actual)]))}
    differ = example.expected_segments != example.actual_segments
    right = _spelled(spellings, expected, example.expected_mask, example.expected_segments * differ)
    given = _spelled(spellings, actual, example.actual_mask, example.actual_segments * differ)
    alike = takewhile(lambda four: four[:2] == four[2:], zip(expected, right, actual, given, strict=False))
    return {"first_difference": len(list(alike)), "expected_tokens": right, "actual_tokens": given}


def with_tokens(
    mismatch: Mismatch, reference: "Reference | None", spellings: Spellings | None = None
) -> Mismatch:
    """With each id's spelling, and where the two answers part. Without a reference, `spellings` will do."""
    more = TASKS[mismatch.task].decoded_fields(reference, mismatch) if reference else {}
    return mismatch.replace(
        **more, **_alignment(mismatch, reference.spellings if reference else spellings or {})
    )
