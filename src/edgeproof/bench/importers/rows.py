"""Finding rows of results among the log lines of a pasted text.

There is one function for each format: `json_rows`, `sql_rows`, `table_rows` and `timing_rows`. Each yields a `Row`
for what it can read, and a `SkippedRow` for what looks like a result but cannot be read.
"""

import csv
import json
import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from edgeproof.results.imported import ImportedWork, SkippedRow
from edgeproof.system.files import Json

_MAX_ROW_LENGTH = 1 << 16


class Row(NamedTuple):
    line: int  # From 1.
    values: Json  # By column name, in lower case.
    table: int = 0  # The line on which its table starts, or 0 if it is in no table.


RowOrSkipped = Row | SkippedRow

# JSON and SQL

_OBJECT_START = re.compile(r'\{\s*"')
_RESULT_KEY = re.compile('"(?:build_commit|model_type|n_prompt|avg_ts|n_kv_max|speed_pp)"', re.I)
_RATE_KEYS = {"avg_ts", "speed_pp"}
_INSERT = re.compile(r"\s*INSERT INTO \w+ \(([\w, ]+)\) VALUES \(", re.I)


def json_rows(text: str, is_valid_json: bool) -> Iterator[RowOrSkipped]:
    """Objects are decoded one by one, so this reads JSON, JSONL, nested results and several pasted runs alike."""
    key_offsets = [key.start() for key in _RESULT_KEY.finditer(text)]
    position = 0
    line, line_counted_to = 1, 0
    while found := _OBJECT_START.search(text, position):
        start = found.start()
        next_key = bisect_left(key_offsets, start)
        if next_key == len(key_offsets):
            return
        next_object = _OBJECT_START.search(text, start + 1)
        position = next_object.start() if next_object else len(text)
        # This object has no key of a result. It may wrap others that do.
        if key_offsets[next_key] > position:
            continue
        line += text.count("\n", line_counted_to, start)
        line_counted_to = start
        try:
            value, length = json.JSONDecoder().raw_decode(text[start : start + _MAX_ROW_LENGTH])
        except (ValueError, RecursionError):
            if not is_valid_json or '"avg_ts"' in text[start:position]:
                yield SkippedRow(line=line, reason="this result is cut short, too long or not valid JSON")
            continue
        values = {key.lower(): item.strip() if isinstance(item, str) else item for key, item in value.items()}
        if _RATE_KEYS & values.keys():
            position = start + length
            yield Row(line, values)
        elif "n_prompt" in values:
            yield SkippedRow(line=line, reason="this result has no rate")


def _inserted_values(line: str) -> Json | None:
    """The columns of one of llama-bench's INSERT statements. None if the line is not a whole one."""
    found, statement = _INSERT.match(line), line.rstrip()
    if not found or not statement.endswith(");") or len(line) >= _MAX_ROW_LENGTH:
        return None
    names = found[1].lower().replace(",", " ").split()
    listed = statement[found.end() :].removesuffix(");")
    values = next(csv.reader([listed], quotechar="'", skipinitialspace=True), [])
    if len(values) != len(names) or "avg_ts" not in names:
        return None
    return dict(zip(names, values, strict=True))


def sql_rows(lines: Sequence[str]) -> Iterator[RowOrSkipped]:
    for number, line in enumerate(lines, 1):
        if not line.lstrip().upper().startswith("INSERT INTO"):
            continue
        if values := _inserted_values(line):
            yield Row(number, values)
        else:
            yield SkippedRow(line=number, reason="this SQL statement is cut short, or is not llama-bench's")


# Tables: Markdown, CSV, or copied from a browser or a terminal

_SPACES = "  "  # As a separator, it stands for two or more spaces.
_SEPARATORS = ("|", "\t", ";", ",", _SPACES)
_KNOWN_HEADERS = ({"test", "t/s"}, {"n_prompt", "avg_ts"}, {"pp", "tg", "s_pp t/s", "s_tg t/s"})
_BENCHMARK_COLUMN = re.compile(r"t/s|avg_ts|tok\w*/s|\btest\b", re.I)
_HORIZONTAL_RULE = re.compile(r"[\s|:+]*-[-\s|:+]*")
_TEST_NAME = re.compile(r"[|\t,;][ *`\"]{0,40}(?:pp|tg) ?\d", re.I)  # A column such as pp512 or tg128.
_BUILD_LINE = re.compile(r"\s*build: *(\w[\w-]*)", re.I)
_JSON_OR_SQL = re.compile(r'\s*(?:\[?\{|"\w+":|INSERT INTO)')
_SWEEP_SETTING = re.compile(r"\b(\w+) = (-?\d+)")


class _Header(NamedTuple):
    line: int
    separator: str
    first_column: int  # 1 if rows start with "|", so that the text before it is not a column. Otherwise 0.
    names: list[str]
    ends_with_separator: bool

    @property
    def is_known(self) -> bool:
        return any(known <= set(self.names) for known in _KNOWN_HEADERS)

    @property
    def repeats_a_name(self) -> bool:
        names = [name for name in self.names if name]
        return len(set(names)) < len(names)


def _split(line: str, separator: str) -> list[str]:
    if separator == _SPACES:
        return re.split(r" {2,}", line.strip())
    fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [field.strip(" \t*`") for field in fields]


def _parse_header(number: int, line: str, separator: str) -> _Header:
    fields = _split(line.lower(), separator)
    has_outer_bars = separator == "|" and (not fields[0] or not fields[-1])
    first_column = 1 if has_outer_bars else 0
    names = fields[first_column:]
    while names and not names[-1]:
        names.pop()
    ends_with_separator = separator == "|" and not fields[-1]
    return _Header(number, separator, first_column, names, ends_with_separator)


def _find_header(number: int, line: str, next_line: str) -> _Header | None:
    """The line as a table's header, or None if it is not one. The table need not be one that we can read."""
    if _BENCHMARK_COLUMN.search(line):
        for separator in _SEPARATORS:
            if (header := _parse_header(number, line, separator)).is_known:
                return header
        if len(_BENCHMARK_COLUMN.findall(line)) > 1 and "\t" in line:
            return _parse_header(number, line, "\t")
    is_underlined = "|" in line and "|" in next_line and _HORIZONTAL_RULE.fullmatch(next_line)
    if is_underlined and not _TEST_NAME.search(line):
        return _parse_header(number, line, "|")
    return None


def _looks_like_a_result(line: str) -> bool:
    has_many_quoted_fields = line.count('","') > 5
    has_many_numeric_columns = len(re.findall(r"\d *\|", line)) > 5
    return bool(_TEST_NAME.search(line)) or has_many_quoted_fields or has_many_numeric_columns


def _parse_row(header: _Header, number: int, line: str, last_first_value: str | None) -> RowOrSkipped | None:
    """None for a log line. A short line counts as a truncated row if it starts as the last row did."""
    values = _split(line, header.separator)[header.first_column :]
    filled, width = sum(1 for value in values if value), len(header.names)
    starts_like_a_row = line.lstrip().startswith(('"', "|")) or values[:1] == [last_first_value]
    if not filled or not (starts_like_a_row or filled > width // 2 or _looks_like_a_result(line)):
        return None
    # Without the closing bar, the last value may be cut. A "±" shows that at least the rate is whole.
    last_value_may_be_cut = header.ends_with_separator and len(values) == width and "±" not in values[-1]
    has_unclosed_quote = line.count('"') % 2 == 1
    if not header.is_known:
        reason = f"its table, from line {header.line}, has no column of rates that we know"
    elif len(values) < width or last_value_may_be_cut or has_unclosed_quote:
        reason = f"this row is cut short, or has fewer columns than the header on line {header.line}"
    elif any(values[width:]):
        reason = f"this row has more columns than the header on line {header.line}"
    elif header.repeats_a_name:
        reason = f"the header on line {header.line} names a column twice"
    else:
        return Row(number, dict(zip(header.names, values, strict=False)), header.line)
    return SkippedRow(line=number, reason=reason)


def _with_build(found: RowOrSkipped, commit: str) -> RowOrSkipped:
    if isinstance(found, Row) and "test" in found.values:
        return found._replace(values={"build_commit": commit} | found.values)
    return found


def table_rows(lines: Sequence[str]) -> Iterator[RowOrSkipped]:
    """A header applies until the next header, or until the `build:` line that ends llama-bench's table."""
    header: _Header | None = None
    in_unrelated_table = False  # Such as the table of devices that a backend prints.
    rows: list[RowOrSkipped] = []  # Held back until the table ends, when its build may become known.
    # The sweep tools print their settings on a line above the table.
    table_settings: dict[str, str] = {}
    next_table_settings: dict[str, str] = {}
    last_first_value = None
    for number, (line, next_line) in enumerate(pairwise([*lines, ""]), 1):
        line = line[:_MAX_ROW_LENGTH]
        in_unrelated_table = in_unrelated_table and "|" in line and not _TEST_NAME.search(line)
        if (
            in_unrelated_table
            or not line.strip()
            or _HORIZONTAL_RULE.fullmatch(line)
            or _JSON_OR_SQL.match(line)
        ):
            continue
        if build := _BUILD_LINE.match(line):
            yield from (_with_build(row, build[1]) for row in rows)
            header, rows = None, []
        elif "n_kv_max = " in line:
            next_table_settings = dict(_SWEEP_SETTING.findall(line))
        elif new_header := _find_header(number, line, next_line):
            in_unrelated_table = not _BENCHMARK_COLUMN.search(line)
            if not in_unrelated_table:
                yield from rows
                header, rows = new_header, []
                table_settings, next_table_settings = next_table_settings, {}
        elif header and (row := _parse_row(header, number, line, last_first_value)):
            if isinstance(row, Row):
                last_first_value = next(iter(row.values.values()))
                row = row._replace(values=table_settings | row.values)
            rows.append(row)
        elif not header and _looks_like_a_result(line):
            yield SkippedRow(line=number, reason="its table's header is missing, so its columns are unknown")
    yield from rows


# The timing lines that llama-cli and llama-server print after a reply

_EVAL_TIME = re.compile(
    r"eval time *= *\S+ ms */ *(?P<count>\d{1,9}) (?P<unit>tokens|runs) *\([^)]{0,60}?, +(?P<rate>\S+) tokens per second",
    re.I,
)
_SHORT_TIMING = re.compile(r"\[ *Prompt: *(\S+) t/s *\| *Generation: *(\S+) t/s *\]", re.I)
_SWEEP_TOTALS_LINES = (
    5  # A timing line within this many lines after a sweep's table holds that table's totals.
)


def is_timing_line(line: str) -> bool:
    return "eval time" in line.lower() or bool(_SHORT_TIMING.search(line))


def _timing_row(number: int, first_line: int, work: ImportedWork, rate: str) -> Row:
    """The prefill row and the decode row of one reply have the same `first_line`."""
    return Row(number, {"work": work, "rate": rate}, table=first_line)


def _eval_time_row(number: int, found: re.Match[str], lines: Sequence[str]) -> Row:
    """The depth is known only for llama-cli, whose decode line counts `runs`.

    llama-server's counts `tokens`. It may have had any number of tokens in its cache before the prompt.
    """
    count = int(found["count"])
    previous_line = lines[number - 2] if number > 1 else ""
    next_line = lines[number] if number < len(lines) else ""
    if "prompt eval" in found.string.lower():
        decode = _EVAL_TIME.search(next_line)
        is_cli = decode and decode["unit"].lower() == "runs"
        return _timing_row(
            number, number, ImportedWork("prefill", 0 if is_cli else None, count, 0), found["rate"]
        )
    prefill = _EVAL_TIME.search(previous_line) if "prompt eval" in previous_line.lower() else None
    depth = int(prefill["count"]) if prefill and found["unit"].lower() == "runs" else None
    first_line = number - 1 if prefill else number
    return _timing_row(number, first_line, ImportedWork("decode", depth, 0, count), found["rate"])


def timing_rows(lines: Sequence[str], sweep_lines: Collection[int]) -> Iterator[RowOrSkipped]:
    """One row for each rate. `sweep_lines` are the numbers of the lines that hold a sweep's rows."""
    for number, line in enumerate(lines, 1):
        if short := _SHORT_TIMING.search(line):  # This form gives no token counts.
            yield _timing_row(number, number, ImportedWork("prefill", None, None, 0), short[1])
            yield _timing_row(number, number, ImportedWork("decode", None, 0, None), short[2])
        elif "eval time" not in line.lower():
            continue
        elif not (found := _EVAL_TIME.search(line)):
            yield SkippedRow(line=number, reason="this timing line is cut short")
        elif any(number - back in sweep_lines for back in range(_SWEEP_TOTALS_LINES + 1)):
            yield SkippedRow(line=number, reason="this line only totals the table above it")
        else:
            yield _eval_time_row(number, found, lines)
