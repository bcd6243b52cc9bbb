"""Finding rows of results among the log lines of a pasted text.

There is one function for each format: `json_rows`, `sql_rows` and `table_rows`. Each yields a `Row`
for what it can read, and a `SkippedRow` for what looks like a result but cannot be read.
"""

import csv
import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from edgeproof.bench.importers.numbers import without_deviation
from edgeproof.results.imported import SkippedRow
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
_RATE_KEY = re.compile(r"""(?:avg_ts|speed_pp)\\?["'] *:""", re.I)
_DAMAGED_JSON = "this result is cut short, too long or not valid JSON"
_INSERT = re.compile(r"INSERT INTO \w+ \(([\w, ]+)\) VALUES \(", re.I)


def _json_results(text: str, is_valid_json: bool) -> Iterator[tuple[int, int, Json | str]]:
    """The start and the end of each result in the text, with its values or the reason why it cannot be read."""
    key_offsets = [key.start() for key in _RESULT_KEY.finditer(text)]
    position = 0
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
        try:
            value, length = json.JSONDecoder().raw_decode(text[start : start + _MAX_ROW_LENGTH])
        except (ValueError, RecursionError):
            rate = _RATE_KEY.search(text, start, position)
            if not is_valid_json or rate:
                yield start, rate.end() if rate else start, _DAMAGED_JSON
            continue
        values = {key.lower(): item.strip() if isinstance(item, str) else item for key, item in value.items()}
        if _RATE_KEYS & values.keys():
            position = start + length
            yield start, position, values
        elif "n_prompt" in values:
            yield start, start, "this result has no rate"


def json_rows(text: str, is_valid_json: bool) -> Iterator[RowOrSkipped]:
    """Objects are decoded one by one, so this reads JSON, JSONL, nested results and several pasted runs alike."""
    line_ends = [end.start() for end in re.finditer("\n", text)]
    read_to = 0
    for start, end, values in [*_json_results(text, is_valid_json), (len(text), len(text), None)]:
        # A rate between two results belongs to one whose opening is lost.
        for rate in _RATE_KEY.finditer(text, read_to, start):
            yield SkippedRow(line=bisect_left(line_ends, rate.start()) + 1, reason=_DAMAGED_JSON)
        line, read_to = bisect_left(line_ends, start) + 1, end
        if isinstance(values, str):
            yield SkippedRow(line=line, reason=values)
        elif values:
            yield Row(line, values)


def _inserted_values(line: str) -> Json | None:
    """The columns of one of llama-bench's INSERT statements. None if the line is not a whole one."""
    found, statement = _INSERT.search(line), line.rstrip()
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
        if "INSERT INTO" not in line.upper():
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
_HORIZONTAL_RULE = re.compile(r"[\s|:+>]*-[-\s|:+]*")
_TEST_NAME = re.compile(r"[|\t,;][ *`\"]{0,40}(?:pp|tg) ?\d", re.I)  # A column such as pp512 or tg128.
# A test's name before a rate with its deviation, or the time of a test before its duration.
_END_OF_A_ROW = re.compile(r'\b(?:pp|tg) ?\d.{0,60}\d *(?:±|\+/-) *\d|:\d\dZ"?[,;\t]"?\d{4}')
_SYSTEM_INFO = re.compile(r" = \d \| \w+ = \d \|")  # Such as "NEON = 1 | DOTPROD = 1 |".
_ONLY_NUMBERS = re.compile(r"[\d\s.,|]+")
_BUILD_LINE = re.compile(r"\bbuild: *(\w[\w-]*) *(?:\(\d+\)(?! with)|$)", re.I)
_JSON_OR_SQL = re.compile(r'^\s*(?:\[?\{|"\w+":)|"(?:avg_ts|speed_pp)":|INSERT INTO')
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
    has_many_numeric_columns = len(re.findall(r"\d *[|\t]", line)) > 5
    has_a_test = _TEST_NAME.search(line) or _END_OF_A_ROW.search(line)
    return bool(has_a_test) or has_many_quoted_fields or has_many_numeric_columns


def _continues_an_unrelated_table(line: str) -> bool:
    is_ours = _TEST_NAME.search(line) or _BENCHMARK_COLUMN.search(line) or _ONLY_NUMBERS.fullmatch(line)
    return "|" in line and not is_ours


def _parse_row(header: _Header, number: int, line: str, last_first_value: str | None) -> RowOrSkipped | None:
    """None for a log line. A short line counts as a truncated row if it starts as the last row did."""
    values = _split(line, header.separator)[header.first_column :]
    filled, width = sum(1 for value in values if value), len(header.names)
    starts_like_a_row = line.lstrip().startswith(('"', "|")) or values[:1] == [last_first_value]
    if not filled or not (starts_like_a_row or filled > width // 2 or _looks_like_a_result(line)):
        return None
    # Without the closing bar, the last value may be cut. A deviation shows that at least the rate is whole.
    has_deviation = without_deviation(values[-1]) != values[-1]
    last_value_may_be_cut = header.ends_with_separator and len(values) == width and not has_deviation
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
        in_unrelated_table = in_unrelated_table and _continues_an_unrelated_table(line)
        if (
            in_unrelated_table
            or not line.strip()
            or _HORIZONTAL_RULE.fullmatch(line)
            or _JSON_OR_SQL.search(line)
            or _SYSTEM_INFO.search(line)
        ):
            continue
        if build := _BUILD_LINE.search(line):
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
