"""Keeping track of whether pairs' segment ids were compared, since a TSV or a candidate may leave them out."""

from collections.abc import Sequence

from edgeproof.conformance.protocol import Answer, Failure, segment_column
from edgeproof.results.conformance import SegmentState


class SegmentTracker:
    def __init__(self) -> None:
        self._compared = self._skipped = False
        self._model_has_them: bool | None = None

    def record(self, expected: Sequence[bytes], actual: Sequence[Answer]) -> None:
        for right, answer in zip(expected, actual, strict=True):
            column = segment_column(right)
            if column is not None and not self._model_has_them:
                self._model_has_them = bool(column.strip(b"0,"))
            if not isinstance(answer, Failure):
                both = column is not None and segment_column(answer) is not None
                self._compared, self._skipped = self._compared or both, self._skipped or not both

    @property
    def needs_the_tokenizer(self) -> bool:
        """True if the TSV has no segment ids. Only the tokenizer can then tell whether the model uses them."""
        return self._skipped and self._model_has_them is None

    def state(self, model_has_them: bool | None = None) -> SegmentState | None:
        """One of these:

        `checked`    segment ids were compared for every pair;
        `unchecked`  some were not, and the model uses them;
        `unknown`    some were not, and we cannot tell whether the model uses them;
        None         there were no pairs, or some were not compared and the model does not use them.
        """
        if not self._skipped:
            return "checked" if self._compared else None
        has_them = self._model_has_them if model_has_them is None else model_has_them
        if has_them is None:
            return "unknown"
        return "unchecked" if has_them else None
