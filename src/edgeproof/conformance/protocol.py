"""The columns of a TSV line, which are also the adapter protocol's requests and answers."""

import re
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable
from typing import Literal, NamedTuple

from edgeproof.system.files import Record


class Mode(NamedTuple):
    """What a tokenizer is asked to do."""

    task: Literal["encode", "pair", "decode"] = "encode"
    add_special: bool = True
    parse_special: bool = True


PAIR = Mode("pair")
DECODE = Mode("decode", add_special=False)


class Pair(NamedTuple):
    query: str
    document: str
    max_len: int


class Failure(NamedTuple):
    """What stands in for an answer when the candidate gave none that can be compared."""

    kind: Literal["crash", "hang", "flood", "rubbish", "error"]
    detail: str


Case = str | Pair
Answer = bytes | Failure

_IDS = rb"(?:(?:0|[1-9][0-9]{0,17}+)(?:,(?:0|[1-9][0-9]{0,17}+))*+)?"
_LOOSE_IDS = re.compile(rb" *(?:[0-9]{1,18} *(?:, *[0-9]{1,18} *)*+)?")
PLAIN_IDS = re.compile(_IDS)
PLAIN_ANSWER = {
    "encode": PLAIN_IDS,
    "pair": re.compile(_IDS + b"\t" + _IDS + b"(?:\t" + _IDS + b")?"),
    "decode": re.compile(rb"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"),
}


def text_column(text: str) -> bytes:
    return b2a_base64(text.encode(), newline=False)


def column_text(column: bytes) -> str:
    return a2b_base64(column).decode(errors="replace")


def ids_column(ids: Iterable[int]) -> bytes:
    return ",".join(map(str, ids)).encode()


def column_ids(column: bytes) -> list[int]:
    return list(map(int, column.split(b","))) if column else []


def tidy_ids(column: bytes) -> bytes | None:
    """The plain spelling of a list of ids that may have spaces or leading zeros; None if it is no list."""
    return ids_column(column_ids(column.strip())) if _LOOSE_IDS.fullmatch(column) else None


def pair_answer(ids: Iterable[int], mask: Iterable[int], segments: Iterable[int] | None = None) -> bytes:
    return b"\t".join(ids_column(column) for column in (ids, mask, segments) if column is not None)


def segment_column(answer: Answer) -> bytes | None:
    """A pair's token type ids, where the answer has them."""
    columns = answer.split(b"\t") if isinstance(answer, bytes) else []
    return columns[2] if len(columns) == 3 else None


def agrees(expected: bytes, actual: Answer) -> bool:
    """Segment ids are compared where both sides give them. Whoever calls this says so where they do not."""
    if expected == actual:
        return True
    if isinstance(actual, Failure) or (segment_column(expected) is None) == (segment_column(actual) is None):
        return False
    return expected.split(b"\t")[:2] == actual.split(b"\t")[:2]


def request_for(case: Case) -> bytes:
    if isinstance(case, str):
        return text_column(case)
    return b"%s\t%s\t%d" % (text_column(case.query), text_column(case.document), case.max_len)


def case_of(request: bytes) -> Case:
    if b"\t" not in request:
        return column_text(request)
    query, document, max_len = request.split(b"\t")
    return Pair(column_text(query), column_text(document), int(max_len))


def characters_of(case: Case) -> str:
    return case if isinstance(case, str) else case.query + case.document


def describe_input(mode: Mode, case: Case) -> Record:
    if isinstance(case, Pair):
        return {"text": case.query, "document": case.document, "max_len": case.max_len} | mode._asdict()
    return {"text": case} | mode._asdict()


def describe(mode: Mode, case: Case, expected: bytes, actual: Answer) -> Record:
    """A disagreement as it is stored in JSON. `actual` is empty where `error` says why."""
    record = describe_input(mode, case)
    answers = {"expected": expected, "actual": b"\t" if isinstance(actual, Failure) else actual}
    has_segments = all(segment_column(answer) is not None for answer in answers.values())
    for side, answer in answers.items():
        columns = answer.split(b"\t")
        record[side] = column_text(columns[0]) if mode.task == "decode" else column_ids(columns[0])
        if isinstance(case, Pair):
            record[f"{side}_mask"] = column_ids(columns[1])
        if has_segments:
            record[f"{side}_segments"] = column_ids(columns[2])
    if isinstance(actual, Failure):
        record["error"] = f"{actual.kind}: {actual.detail}"
    return record
