"""Results that other tools measured elsewhere."""

import json
from pathlib import Path

from edgeproof.bench.importers import llama_bench, pocketpal
from edgeproof.bench.importers.cells import compare_within
from edgeproof.errors import EdgeproofError
from edgeproof.system.files import Record, read_text, sha256

MAX_FILE_MIB = 64


def import_file(path: Path) -> Record:
    text = read_text(path, MAX_FILE_MIB)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        document = None
    try:
        if isinstance(document, dict) and "runs" in document:
            tool, cells = "PocketPal", pocketpal.read(document)
        else:
            tool, cells = "llama-bench", llama_bench.read(text)
    except EdgeproofError as error:
        raise EdgeproofError(f"{path}, {error}") from None
    if not cells:
        raise EdgeproofError(
            f"{path} holds no benchmark results. It should be llama-bench's JSON, JSONL, CSV or Markdown, or PocketPal's JSON."
        )
    for cell in cells:
        cell["source"] = {"file": str(path), "index": cell.pop("index")}
        cell["id"] = f"{path.name}#{cell['source']['index']}:{cell['phase']}"
    return {
        "tool": tool,
        "source": str(path),
        "sha256": sha256(path),
        "cells": cells,
        "comparisons": compare_within(cells),
    }
