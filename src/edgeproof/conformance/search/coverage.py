"""How much a search has tried: cases by generator, code points, and vocabulary entries."""

import base64
import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from edgeproof.conformance.protocol import Case, Mode, characters_of
from edgeproof.conformance.tasks import TASKS
from edgeproof.results.conformance import CoverageRecord


def _mark(seen: np.ndarray, values: np.ndarray) -> None:
    seen[values[values < len(seen)]] = True


class Coverage:
    def __init__(self, vocabulary_size: int) -> None:
        self.cases: Counter[str] = Counter()
        self._seen = {"code_points": np.zeros(0x110000, bool), "vocabulary": np.zeros(vocabulary_size, bool)}

    def add(
        self, generator: str, inputs: int, mode: Mode, cases: Sequence[Case], expected: Sequence[bytes]
    ) -> None:
        self.cases[generator] += inputs
        text = "".join(map(characters_of, cases))
        _mark(self._seen["code_points"], np.frombuffer(text.encode("utf-32-le"), np.uint32))
        if TASKS[mode.task].answers_with_ids:
            ids = b",".join(filter(None, (answer.partition(b"\t")[0] for answer in expected)))
            _mark(self._seen["vocabulary"], np.fromstring(ids, np.int64, sep=","))

    def add_shard(self, record: CoverageRecord) -> None:
        """Add another shard's coverage."""
        self.cases.update(record.generators)
        for name, seen in self._seen.items():
            packed = np.frombuffer(zlib.decompress(base64.b64decode(record.bitmaps[name])), np.uint8)
            seen |= np.unpackbits(packed, count=len(seen)).astype(bool)

    def record(self, with_bitmaps: bool) -> CoverageRecord:
        record = CoverageRecord(
            generators=dict(self.cases),
            code_points=int(self._seen["code_points"].sum()),
            vocabulary_size=len(self._seen["vocabulary"]),
            vocabulary_share=float(self._seen["vocabulary"].sum() / max(len(self._seen["vocabulary"]), 1)),
        )
        if with_bitmaps:
            packed = {name: zlib.compress(np.packbits(seen).tobytes()) for name, seen in self._seen.items()}
            record.bitmaps = {name: base64.b64encode(data).decode() for name, data in packed.items()}
        return record
