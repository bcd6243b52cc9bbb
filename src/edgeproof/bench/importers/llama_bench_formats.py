"""Finding llama-bench's rows in any of its output formats, among whatever log lines were pasted with them."""

import csv
import json
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator

from edgeproof.errors import EdgeproofError
from edgeproof.system.files import Json

Row = tuple[int, Json]  # With its line number.
_OBJECT_START = re.compile(r'\{\s*"')
_ANSI = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_BUILD = re.compile(r"^\s*build: *(\w[\w-]*)", re.M)
_SIGNATURE = re.compile('"(?:build_commit|model_type|n_prompt|avg_ts)"', re.I)
_LONGEST_OBJECT = 1 << 16
_MARKDOWN_NAMES = {
    "model": "model_type",
    "backend": "backends",
    "threads": "n_threads",
    "ngl": "n_gpu_layers",
    "fa": "flash_attn",
    "dev": "devices",
}


def _json_rows(text: str) -> Iterator[Row]:
    """Objects are read one by one, so JSON, JSONL and several pasted runs are all the same."""
    position, line, counted = 0, 1, 0
    signatures = [key.start() for key in _SIGNATURE.finditer(text)]
    while found := _OBJECT_START.search(text, position):
        following = bisect_left(signatures, found.start())
        if following == len(signatures):
            return
        if signatures[following] > found.start() + _LONGEST_OBJECT:  # Too far for this to be its result.
            position = signatures[following] - _LONGEST_OBJECT
            continue
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        window = text[found.start() : found.start() + _LONGEST_OBJECT]
        try:
            value, length = json.JSONDecoder().raw_decode(window)
        except (ValueError, RecursionError):
            if signatures[following] < found.start() + len(window.partition("}")[0]):
                raise EdgeproofError(
                    f"line {line}: this result is cut short or is not valid JSON. Mend or remove it."
                ) from None
            value, length = {}, 1
        row = {key.lower(): item.strip() if isinstance(item, str) else item for key, item in value.items()}
        position = found.start() + (length if "avg_ts" in row else 1)
        if "avg_ts" in row:
            yield line, row


def _csv_rows(lines: list[str]) -> Iterator[Row]:
    names: list[str] = []
    delimiter = ","
    for number, line in enumerate(lines, 1):
        is_header = "avg_ts" in line.lower() and "n_prompt" in line.lower()
        if is_header:
            delimiter = max(",;\t|", key=line.count)
        elif not names:
            continue
        try:
            values = [
                value.strip()
                for value in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ]
        except csv.Error:
            continue
        if is_header:
            names = [value.lower() for value in values]
        elif sum(map(bool, values)) > len(list(filter(None, names))) // 2:
            if "avg_ts" not in names[: len(values)]:
                raise EdgeproofError(f"line {number}: this row is cut short. Mend or remove it.")
            if any(values[len(names) :]):
                raise EdgeproofError(f"line {number}: this row has more columns than the header.")
            yield number, dict(zip(names, values, strict=False))


def _markdown_test(row: Json) -> Json:
    """`pp512`, `tg 128`, `pp512+tg128` and `tg8 @ d64`, and `12.3 ± 0.4`."""
    counts = dict(re.findall(r"(pp|tg|@ *d) *(\d+)", row.pop("test").lower().replace("@ d", "@d")))
    rate = re.split(r"\s*(?:±|\+/-|\+-|\s)\s*", row.pop("t/s"), maxsplit=1)[0]
    work = {"n_prompt": counts.get("pp", 0), "n_gen": counts.get("tg", 0), "n_depth": counts.get("@d", 0)}
    return {_MARKDOWN_NAMES.get(key, key): value for key, value in row.items()} | work | {"avg_ts": rate}


def _markdown_rows(lines: list[str]) -> Iterator[Row]:
    names: list[str] = []
    table: list[Row] = []
    for number, line in enumerate([*lines, "build: unknown"], 1):
        if build := _BUILD.match(line):
            yield from (
                (n, row | {"build_commit": None if number > len(lines) else build[1]}) for n, row in table
            )
            table = []
        values = [value.strip(" \t*`") for value in line.split("|")[1:]]
        lowered = [value.lower() for value in values]
        if "test" in lowered and "t/s" in lowered:
            names = lowered[: lowered.index("t/s") + 1]
        elif names and any(re.match(r"(pp|tg) ?\d", value) for value in lowered):
            if len(values) < len(names) or any(values[len(names) : len(names) + 1]):
                raise EdgeproofError(f"line {number}: this row's columns do not match its table's header.")
            table.append((number, _markdown_test(dict(zip(names, values, strict=False)))))


def rows(text: str) -> list[Row]:
    text = _ANSI.sub("", unicodedata.normalize("NFKC", text))
    lines = re.split(r"\r\n|\r|\n", text)
    plain = ["" if "{" in line else line for line in lines]
    return sorted([*_json_rows(text), *_csv_rows(plain), *_markdown_rows(lines)], key=lambda row: row[0])
