"""Results that other tools measured elsewhere."""

import json
from pathlib import Path

from edgeproof.bench.importers import llama_bench, pocketpal
from edgeproof.bench.importers.cells import compare_within
from edgeproof.errors import EdgeproofError
from edgeproof.results.imported import ImportResult
from edgeproof.system.files import read_text, sha256

MAX_FILE_MIB = 64


def import_file(path: Path) -> ImportResult:
    text = read_text(path, MAX_FILE_MIB)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        document = None
    try:
        if isinstance(document, dict) and "runs" in document:
            tool, cells = "PocketPal", pocketpal.read(path, document)
        else:
            tool, cells = "llama-bench", llama_bench.read(path, text)
    except EdgeproofError as error:
        raise EdgeproofError(f"{path}, {error}") from None
    if not cells:
        raise EdgeproofError(
            f"{path} holds no benchmark results. It should be llama-bench's JSON, JSONL, CSV or Markdown, or PocketPal's JSON."
        )
    return ImportResult(
        tool=tool, source=str(path), sha256=sha256(path), cells=cells, comparisons=compare_within(cells)
    )
