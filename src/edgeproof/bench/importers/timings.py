"""Finding the timing lines that llama-cli and llama-server print after a reply."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from edgeproof.bench.importers.lines import LogLine
from edgeproof.bench.importers.loads import is_about_a_load
from edgeproof.bench.importers.rows import Row, RowOrSkipped
from edgeproof.results.imported import ImportedWork, SkippedRow

_START = re.compile(r"prompt eval\b|\beval time|\[ *Prompt: *\d|Generation: *\S{1,40} t/s *\]", re.I)
_EVAL_TIME = re.compile(
    r"(?P<prompt>prompt )?eval time *= *\S{1,40} ms */ *(?P<count>\d{1,9}) (?P<unit>tokens|runs) *"
    r"\( *\S{1,40} ms per token, +(?P<rate>\S{1,40}) tokens per second",
    re.I,
)
_SHORT_TIMING = re.compile(r"\[ *Prompt: *(\S{1,40}) t/s *\| *Generation: *(\S{1,40}) t/s *\]", re.I)
# A timing line within this many lines after a sweep's table holds that table's totals.
_SWEEP_TOTALS_LINES = 4


class _Timing(NamedTuple):
    line: int
    tokens: int
    rate: str
    counts_runs: bool


def is_timing_line(line: str) -> bool:
    return bool(_START.search(line))


def _row(number: int, first_line: int, work: ImportedWork, rate: str) -> Row:
    """The prefill row and the decode row of one reply have the same `first_line`."""
    return Row(number, {"work": work, "rate": rate}, table=first_line)


def _reply_rows(prefill: _Timing | None, decode: _Timing | None) -> Iterator[Row]:
    """The depth is known only for llama-cli, whose decode line counts `runs`.

    llama-server's counts `tokens`. It may have had any number of tokens in its cache before the prompt.
    """
    is_cli = decode is not None and decode.counts_runs
    if prefill:
        work = ImportedWork("prefill", 0 if is_cli else None, prefill.tokens, 0)
        yield _row(prefill.line, prefill.line, work, prefill.rate)
    if decode:
        work = ImportedWork("decode", prefill.tokens if prefill and is_cli else None, 0, decode.tokens)
        yield _row(decode.line, (prefill or decode).line, work, decode.rate)


def _rows_of_one_process(lines: Sequence[LogLine], sweep_lines: Collection[int]) -> Iterator[RowOrSkipped]:
    prefill = None  # It waits for its reply's decode line, since other lines may stand between them.
    for position, (number, text, _) in enumerate(lines):
        is_damaged = is_timing_line(_SHORT_TIMING.sub("", _EVAL_TIME.sub("", text)))
        for short in _SHORT_TIMING.finditer(text):  # This form gives no token counts.
            yield _row(number, number, ImportedWork("prefill", None, None, 0), short[1])
            yield _row(number, number, ImportedWork("decode", None, 0, None), short[2])
        for found in _EVAL_TIME.finditer(text):
            timing = _Timing(number, int(found["count"]), found["rate"], found["unit"].lower() == "runs")
            lines_before = lines[max(position - _SWEEP_TOTALS_LINES, 0) : position]
            if any(line.number in sweep_lines for line in lines_before):
                yield SkippedRow(line=number, reason="this line only totals the table above it")
            else:
                yield from _reply_rows(prefill, None if found["prompt"] else timing)
                prefill = timing if found["prompt"] else None
        if is_damaged:
            yield SkippedRow(line=number, reason="this timing line is cut short or interrupted")
        if prefill and (is_damaged or "total time" in text or is_about_a_load(text)):
            yield from _reply_rows(prefill, None)
            prefill = None
    yield from _reply_rows(prefill, None)


def timing_rows(lines: Sequence[LogLine], sweep_lines: Collection[int]) -> Iterator[RowOrSkipped]:
    """One row for each rate. `sweep_lines` are the numbers of the lines that hold a sweep's rows."""
    by_process = defaultdict(list)
    for line in lines:
        if line.text.strip():
            by_process[line.process].append(line)
    for own_lines in by_process.values():
        yield from _rows_of_one_process(own_lines, sweep_lines)
