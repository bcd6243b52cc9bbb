"""Decoding: the reference's ids of a text in, `base64(text)` out."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from edgeproof.conformance import builtin_corpus
from edgeproof.conformance.protocol import (
    DECODE,
    Mode,
    column_ids,
    column_text,
    ids_column,
    text_column,
)
from edgeproof.conformance.search.generator import Generator, Sources
from edgeproof.conformance.tasks.text import OfOneText
from edgeproof.system.files import Json
from edgeproof.system.text import quoted

if TYPE_CHECKING:
    from edgeproof.conformance.diagnosis.replica import Replica
    from edgeproof.conformance.reference import Reference


class DecodeTask(OfOneText):
    name, method, answers_with_ids = "decode", "decode", False
    plain_answer = re.compile(rb"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")

    def modes(self, flags: Sequence[str]) -> list[Mode]:
        return [DECODE]

    def requests(self, reference: Reference, mode: Mode, cases: Sequence[str]) -> list[bytes]:
        return list(map(ids_column, reference.encode(mode, cases)))

    def answers(self, reference: Reference, mode: Mode, cases: Sequence[str]) -> list[bytes]:
        return list(map(text_column, reference.decode(reference.encode(mode, cases))))

    def serve(self, function: Callable[..., Any], flags: dict[str, bool]) -> Callable[[bytes], bytes]:
        return lambda request: text_column(function(column_ids(request)))

    def generators(self, sources: Sources) -> list[Generator]:
        return [
            Generator(
                "decoding", DECODE, lambda: chain(["a , b"], builtin_corpus.ORDINARY, sources.built_in())
            ),
            Generator("decoding", DECODE, sources.own.vocabulary, 0.5, pack=32),
        ]

    def is_reproduced(self, replica: Replica, mode: Mode, case: str, answer: bytes) -> bool:
        (expected,) = self.answers(replica.reference, mode, [case])
        return replica.blur_text(column_text(expected)) == replica.blur_text(column_text(answer))

    def show(self, mode: Mode, case: str) -> str:
        return f"the ids of {quoted(case)}, decoded"

    def fields(self, case: str, expected: bytes, actual: bytes | None) -> Json:
        return {"text": case, "expected": column_text(expected), "actual": column_text(actual or b"")}
