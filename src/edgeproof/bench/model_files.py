"""What a timing records about its model files, beyond their hashes."""

from collections.abc import Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, TypeVar

from edgeproof.llama.behaviour import behaviour_of, behaviour_values, short_value
from edgeproof.llama.gguf_header import TOKEN_TYPES, read_metadata
from edgeproof.results.bench import BenchResult, ChangedEntry, TimingResult
from edgeproof.system.files import Json, sha256
from edgeproof.system.line_differences import differing_lines
from edgeproof.system.text import escape

SHOWN_ENTRIES = 3
_TOKENS = "tokenizer.ggml.tokens"
_BY_TOKEN = ("tokenizer.ggml.token_type", "tokenizer.ggml.scores")
T = TypeVar("T", bound=TimingResult)


def _changed_lines(old: str, new: str) -> list[ChangedEntry]:
    def shown(line: str | None) -> str | None:
        return None if line is None else f'"{escape(line)}"'

    return [
        ChangedEntry(at=f"line {number}", before=shown(before), after=shown(after))
        for number, before, after in differing_lines(old, new)
    ]


def _changed_in_array(key: str, old: Json, new: Json) -> list[ChangedEntry]:
    tokens = old.get(_TOKENS, [])

    def place(index: int) -> str:
        if key in _BY_TOKEN and index < len(tokens):
            return f"token {index}, {short_value(tokens[index])},"
        return f"token {index}" if key in (_TOKENS, *_BY_TOKEN) else f"entry {index}"

    def shown(value: Any) -> str | None:
        if value is None:
            return None
        return TOKEN_TYPES.get(value, str(value)) if key.endswith("token_type") else short_value(value)

    entries = enumerate(zip_longest(old[key], new[key]))
    changed = ((index, before, after) for index, (before, after) in entries if before != after)
    return [
        ChangedEntry(at=place(index), before=shown(before), after=shown(after))
        for index, before, after in islice(changed, SHOWN_ENTRIES)
    ]


def changed_entries(old_file: Path, new_file: Path) -> dict[str, list[ChangedEntry]]:
    """For each template or array that both files have, the first lines or entries in which they differ."""
    old, new = (behaviour_values(read_metadata(path)) for path in (old_file, new_file))
    found = {}
    for key in sorted(key for key in old.keys() & new.keys() if old[key] != new[key]):
        if isinstance(old[key], list) and isinstance(new[key], list):
            found[key] = _changed_in_array(key, old, new)
        elif key.startswith("tokenizer.chat_template"):
            found[key] = _changed_lines(str(old[key]), str(new[key]))
    return found


def with_metadata_filled_in(result: T, paths: Sequence[Path]) -> T:
    """Earlier releases recorded no metadata. It is read now, if these files still have the bytes that were timed."""
    files = list(zip(result.models.items(), paths, strict=True))
    if all(model.metadata is not None for model in result.models.values()):
        return result
    if not all(path.is_file() and sha256(path) == model.sha256 for (_, model), path in files):
        return result
    result = result.replace(
        models={name: model.replace(metadata=behaviour_of(path)) for (name, model), path in files}
    )
    if isinstance(result, BenchResult) and result.upgrade and result.upgrade.axis == "weights":
        return result.replace(upgrade=result.upgrade.replace(changed_entries=changed_entries(*paths)))
    return result
