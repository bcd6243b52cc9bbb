"""Splitting a pasted text into lines, without what a terminal or a logger added to them."""

import re
import unicodedata
from typing import NamedTuple

_ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LINE_END = re.compile(r"\r{0,9}\n|\r")  # Each terminal between a phone and the file may add a CR.
_TIME = (
    r"(?:[\d/-]{5,10}[ T]|[A-Z][a-z]{2} +\d\d? )?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z| ?[+-]\d\d:?\d\d)?"
    r"| {0,12}\d{1,10}\.\d{3,9}"
)
_CLOCK_TIME = rf"(?=.{{0,16}}\d:\d\d:)(?:{_TIME})"
_PREFIXES = [
    re.compile(pattern)
    for pattern in (
        rf"(?:{_TIME}) +(?:\w+ +)?(?P<process>\d+) +\d+ [VDIWEF] .{{0,80}}?:(?: |$)",  # logcat's default.
        rf"(?:(?:{_TIME}) )?[VDIWEF]/[^:(]{{1,80}}(?:\( *(?P<process>\d+)\))?:(?: |$)",  # logcat -v time, brief.
        rf"{_CLOCK_TIME} +(?P<process>\d+)-\d+.{{1,160}}? [VDIWEF](?:/[^:]+: ?|  |$)",  # Android Studio.
        rf"{_CLOCK_TIME} \S+ \S+\[(?P<process>\d+)\]:(?: |$)",  # syslog.
        rf"(?:{_CLOCK_TIME}|\[(?:{_TIME})\])(?: |$)",
        r"\d+\.\d\d\.\d{3}\.\d{3} [DIWE] ",  # llama.cpp's --log-timestamps.
    )
]


class LogLine(NamedTuple):
    number: int  # From 1.
    text: str
    process: str | None = None  # The id of the process that printed it, if its prefix has one.


def _without_prefix(number: int, text: str) -> LogLine:
    for prefix in _PREFIXES:
        if found := prefix.match(text):
            return LogLine(number, text[found.end() :], found.groupdict().get("process"))
    return LogLine(number, text)


def split_lines(text: str) -> list[LogLine]:
    # Files that were joined have a byte-order mark at the start of each.
    plain_text = _ANSI_ESCAPE.sub("", unicodedata.normalize("NFKC", text)).replace("\ufeff", "")
    return [_without_prefix(number, line) for number, line in enumerate(_LINE_END.split(plain_text), 1)]
