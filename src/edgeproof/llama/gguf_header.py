"""A GGUF's metadata, and proof that the file is whole.

gguf.GGUFReader needs tens of seconds for a large vocabulary, and ggml's reader cuts strings at NUL.
"""

import math
import mmap
import re
import struct
from pathlib import Path
from typing import Any

from edgeproof.errors import EdgeproofError
from edgeproof.system.files import Json

_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
TENSOR_COUNT = "GGUF.tensor_count"
_STRING, _ARRAY = 8, 9
_SPLIT_NAME = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data, self.offset = data, 4

    def skip(self, size: int) -> int:
        start = self.offset
        self.offset += size
        if self.offset > len(self.data):
            raise EOFError
        return start

    def numbers(self, code: str, count: int = 1) -> tuple[Any, ...]:
        start = self.skip(struct.calcsize(code) * count)
        return struct.unpack_from(f"<{count}{code}", self.data, start)

    def string(self) -> str:
        start = self.skip(self.numbers("Q")[0])
        return self.data[start : self.offset].decode(errors="replace")

    def value(self, kind: int) -> Any:
        if kind == _STRING:
            return self.string()
        if kind != _ARRAY:
            return self.numbers(_SCALARS[kind])[0]
        kind, count = self.numbers("I")[0], self.numbers("Q")[0]
        if kind == _STRING:
            return [self.string() for _ in range(count)]
        return list(self.numbers(_SCALARS[kind], count))


def _parse(cursor: _Cursor) -> Json:
    if cursor.numbers("I")[0] not in (2, 3):
        raise ValueError
    tensor_count, key_count = cursor.numbers("Q", 2)
    metadata = {cursor.string(): cursor.value(cursor.numbers("I")[0]) for _ in range(key_count)}
    metadata[TENSOR_COUNT] = tensor_count
    if not tensor_count:
        return metadata
    from gguf import GGML_QUANT_SIZES  # Slow to import, and a bare vocabulary does not need it.

    data_bytes = 0
    for _ in range(tensor_count):
        cursor.string()
        if (rank := cursor.numbers("I")[0]) > 4:
            raise ValueError
        elements = math.prod(cursor.numbers("Q", rank))
        # A fork's own tensor type has a size that we cannot know; its offset still counts.
        block, block_bytes = GGML_QUANT_SIZES.get(cursor.numbers("I")[0], (1, 0))
        data_bytes = max(data_bytes, cursor.numbers("Q")[0] + elements // block * block_bytes)
    cursor.skip(-cursor.offset % metadata.get("general.alignment", 32) + data_bytes)
    return metadata


def read_metadata(path: Path) -> Json:
    with path.open("rb") as stream:
        if stream.read(4) != b"GGUF":
            raise EdgeproofError(f"{path}: not a GGUF file. Make one with `edgeproof convert`.")
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                return _parse(_Cursor(data))
            except EOFError:
                raise EdgeproofError(
                    f"{path}: the GGUF is truncated; it ends early, after {len(data):,} bytes. Fetch it again."
                ) from None
            except (KeyError, ValueError, TypeError, ZeroDivisionError):
                raise EdgeproofError(f"{path}: the GGUF's header is corrupt. Fetch it again.") from None


def read_runnable(path: Path) -> Json:
    """The metadata of a GGUF that has weights."""
    metadata = read_metadata(path)
    if not metadata[TENSOR_COUNT] and len(parts_of(path)) == 1:
        raise EdgeproofError(f"{path} holds a vocabulary and no weights. It can be checked, but not run.")
    return metadata


def split_names(name: str) -> list[str]:
    """Every part of a split GGUF, first part first; a plain GGUF is its own only part."""
    split = _SPLIT_NAME.fullmatch(name)
    if not split or not int(split[2]):
        return [name]
    return [f"{split[1]}-{part:05d}-of-{split[2]}.gguf" for part in range(1, int(split[2]) + 1)]


def parts_of(path: Path) -> list[Path]:
    return [path.with_name(name) for name in split_names(path.name)]
