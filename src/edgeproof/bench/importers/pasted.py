"""Reading a file that holds the output of llama.cpp's tools, in any mixture of formats and log lines."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path

from edgeproof.bench.importers.cells import FileContents, RowOrigin
from edgeproof.bench.importers.llama_tools import is_sweep_row, read_row
from edgeproof.bench.importers.rows import (
    Row,
    RowOrSkipped,
    is_timing_line,
    json_rows,
    sql_rows,
    table_rows,
    timing_rows,
)
from edgeproof.errors import EdgeproofError
from edgeproof.results.imported import SkippedRow

_ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_BUFFER_LINE = re.compile(r"load_tensors: +(\S+) +(?:model )?buffer size *= *(\d{1,9}(?:\.\d+)?) MiB")
# If one of these columns changes between two rows, the model was loaded again.
_LOAD_COLUMNS = ("model", "model_type", "model_filename", "ngl", "n_gpu_layers", "dev", "devices")


class _ModelLoads:
    """The model loads that the log shows. Their buffer sizes are the only evidence of where the weights were."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._first_lines: list[int] = []
        self._buffers: list[dict[str, float]] = []
        self._first_row_after: dict[int, list[object]] = {}  # By load: that row's table and _LOAD_COLUMNS.
        last_buffer_line = None
        for number, line in enumerate(lines, 1):
            if not (found := _BUFFER_LINE.search(line)):
                continue
            if last_buffer_line != number - 1:  # Consecutive buffer lines belong to one load.
                self._first_lines.append(number)
                self._buffers.append({})
            name, mib = found[1], float(found[2])
            self._buffers[-1][name] = self._buffers[-1].get(name, 0) + mib
            last_buffer_line = number

    def buffers_of(self, row: Row) -> dict[str, float] | None:
        """MiB of weights by buffer name, from the last load before the row. Call it for rows in file order.

        A load applies to the first row after it, and to later rows with the same table, model and offload.
        """
        load = bisect_left(self._first_lines, row.line) - 1
        if load < 0:
            return None
        description = [row.table, *map(row.values.get, _LOAD_COLUMNS)]
        first_description = self._first_row_after.setdefault(load, description)
        return self._buffers[load] if description == first_description else None


def _find_rows(lines: Sequence[str], is_valid_json: bool) -> list[RowOrSkipped]:
    found = [*json_rows("\n".join(lines), is_valid_json), *sql_rows(lines)]
    if not is_valid_json:
        found += table_rows(["" if is_timing_line(line) else line for line in lines])
        sweep_lines = {row.line for row in found if isinstance(row, Row) and is_sweep_row(row)}
        found += timing_rows(lines, sweep_lines)
    return found


def read_pasted(path: Path, text: str, is_valid_json: bool) -> FileContents:
    plain_text = _ANSI_ESCAPE.sub("", unicodedata.normalize("NFKC", text))
    lines = re.split(r"\r\n|\r|\n", plain_text)
    found = _find_rows(lines, is_valid_json)
    rows = sorted((each for each in found if isinstance(each, Row)), key=lambda row: row.line)
    skipped = [each for each in found if isinstance(each, SkippedRow)]
    loads = _ModelLoads(lines)
    tools, cells = [], []
    for position, row in enumerate(rows):
        try:
            tool, row_cells = read_row(row, RowOrigin(path, position, row.line, loads.buffers_of(row)))
        except EdgeproofError as error:
            skipped.append(SkippedRow(line=row.line, reason=str(error).removesuffix(".")))
        else:
            tools.append(tool)
            cells += row_cells
    skipped.sort(key=lambda each: each.line or 0)
    return FileContents(" and ".join(dict.fromkeys(tools)), cells, skipped)
