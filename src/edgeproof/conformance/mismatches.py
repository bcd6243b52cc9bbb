"""A disagreement as a record."""

from edgeproof.conformance.protocol import Answer, Case, Failure, Mode
from edgeproof.conformance.tasks import TASKS
from edgeproof.results.conformance import Mismatch


def describe(mode: Mode, case: Case, expected: bytes, actual: Answer) -> Mismatch:
    task = TASKS[mode.task]
    fields = task.fields(case, expected, None if isinstance(actual, Failure) else actual)
    mismatch = Mismatch(**fields, **mode._asdict(), shown=task.show(mode, case))
    if isinstance(actual, Failure):
        mismatch.error = f"{actual.kind}: {actual.detail}"
    return mismatch
