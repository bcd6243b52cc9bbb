"""The columns of a TSV line, which are also the adapter protocol's requests and answers."""

import re
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from edgeproof.files import Record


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
    "pair": re.compile(_IDS + b"\t" + _IDS),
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


def pair_answer(ids: Iterable[int], mask: Iterable[int]) -> bytes:
    return ids_column(ids) + b"\t" + ids_column(mask)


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


def _value(mode: Mode, answer: bytes) -> Any:
    return column_text(answer) if mode.task == "decode" else column_ids(answer.partition(b"\t")[0])


def describe(mode: Mode, case: Case, expected: bytes, actual: Answer) -> Record:
    """A disagreement as it is stored in JSON. `actual` is empty where `error` says why."""
    record: Record = {"text": case if isinstance(case, str) else case.query}
    record["expected"] = _value(mode, expected)
    record["actual"] = _value(mode, b"" if isinstance(actual, Failure) else actual)
    if isinstance(actual, Failure):
        record["error"] = f"{actual.kind}: {actual.detail}"
    if isinstance(case, Pair):
        record |= {"document": case.document, "max_len": case.max_len}
        record["expected_mask"] = column_ids(expected.partition(b"\t")[2])
        record["actual_mask"] = [] if isinstance(actual, Failure) else column_ids(actual.partition(b"\t")[2])
    return record | mode._asdict()
