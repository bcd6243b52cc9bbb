"""Reading a GGUF's metadata, and checking that the file is not truncated.

We parse it ourselves because gguf.GGUFReader needs tens of seconds for a large vocabulary, and ggml's reader cuts
strings at NUL.
"""

import math
import mmap
import re
import struct
from pathlib import Path
from typing import Any

from edgeproof.errors import EdgeproofError
from edgeproof.system.files import Json

TENSOR_COUNT = "GGUF.tensor_count"  # A key that we add to the metadata.
TOKEN_TYPES = dict(enumerate(("normal", "unknown", "control", "user-defined", "unused", "byte"), 1))
# GGUF's value types. Those of numbers are mapped to their codes in `struct`.
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_MAGIC = b"GGUF"
_SPLIT_NAME = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        self.offset = len(_MAGIC)

    def skip(self, size: int) -> int:
        """Advance by `size` bytes, and return the offset before that."""
        start = self.offset
        self.offset += size
        if self.offset > len(self.data):
            raise EOFError
        return start

    def numbers(self, code: str, count: int = 1) -> tuple[Any, ...]:
        start = self.skip(struct.calcsize(code) * count)
        return struct.unpack_from(f"<{count}{code}", self.data, start)

    def number(self, code: str) -> Any:
        return self.numbers(code)[0]

    def string(self) -> str:
        start = self.skip(self.numbers("Q")[0])
        return self.data[start : self.offset].decode(errors="backslashreplace")

    def value(self, kind: int) -> Any:
        if kind == _STRING:
            return self.string()
        if kind != _ARRAY:
            return self.number(_SCALARS[kind])
        kind, count = self.number("I"), self.number("Q")
        if kind == _STRING:
            return [self.string() for _ in range(count)]
        return list(self.numbers(_SCALARS[kind], count))


def _tensor_data_size(cursor: _Cursor, tensor_count: int) -> int:
    """Read the tensors' descriptions, and return how many bytes of data must follow them."""
    from gguf import GGML_QUANT_SIZES  # Slow to import, and a GGUF with only a vocabulary does not need it.

    size = 0
    for _ in range(tensor_count):
        cursor.string()  # The tensor's name.
        if (rank := cursor.number("I")) > 4:
            raise ValueError
        elements = math.prod(cursor.numbers("Q", rank))
        tensor_type, offset = cursor.number("I"), cursor.number("Q")
        # We cannot know the size of a type that a fork has added, so only such a tensor's offset counts.
        block_elements, block_bytes = GGML_QUANT_SIZES.get(tensor_type, (1, 0))
        size = max(size, offset + elements // block_elements * block_bytes)
    return size


def _parse(cursor: _Cursor) -> Json:
    version = cursor.number("I")
    if version not in (2, 3):
        raise ValueError
    tensor_count, key_count = cursor.numbers("Q", 2)
    metadata = {}
    for _ in range(key_count):
        key, kind = cursor.string(), cursor.number("I")
        metadata[key] = cursor.value(kind)
    metadata[TENSOR_COUNT] = tensor_count
    if tensor_count:
        data_size = _tensor_data_size(cursor, tensor_count)
        padding = -cursor.offset % metadata.get("general.alignment", 32)
        cursor.skip(padding + data_size)  # Raises EOFError if the file is truncated.
    return metadata


def read_metadata(path: Path) -> Json:
    """The GGUF's key-value pairs. Raises if the file is not a GGUF, or is truncated or corrupt."""
    with path.open("rb") as stream:
        if stream.read(len(_MAGIC)) != _MAGIC:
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
    """As `read_metadata`, but it also raises if the GGUF has no weights."""
    metadata = read_metadata(path)
    if not metadata[TENSOR_COUNT] and len(parts_of(path)) == 1:
        raise EdgeproofError(f"{path} holds a vocabulary and no weights. It can be checked, but not run.")
    return metadata


def split_names(name: str) -> list[str]:
    """The names of all parts of a split GGUF, in order. A GGUF that is not split has one part."""
    split = _SPLIT_NAME.fullmatch(name)
    if not split or not int(split[2]):
        return [name]
    return [f"{split[1]}-{part:05d}-of-{split[2]}.gguf" for part in range(1, int(split[2]) + 1)]


def parts_of(path: Path) -> list[Path]:
    return [path.with_name(name) for name in split_names(path.name)]
