"""Decoding piece by piece: ids in; the pieces out, each in base64, joined by commas.

Each piece must be valid text, and together they must equal the reference's text. They may be cut anywhere.
"""

import re
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable, Iterable
from typing import Any

from edgeproof.conformance.protocol import STREAM, StoredIds, column_ids
from edgeproof.conformance.tasks.decode import BASE64, DecodeTask
from edgeproof.system.files import Json

_PIECES = re.compile(BASE64 + b"(?:," + BASE64 + b")*+")


def pieces_column(pieces: Iterable[str | bytes]) -> bytes:
    # Half of a surrogate pair is passed on, so that its piece is reported as invalid text.
    encoded = (piece.encode(errors="surrogatepass") if isinstance(piece, str) else piece for piece in pieces)
    return b",".join(b2a_base64(piece, newline=False) for piece in encoded)


def column_pieces(column: bytes) -> list[bytes]:
    return list(map(a2b_base64, column.split(b",")))


def are_valid_utf8(pieces: Iterable[bytes]) -> bool:
    return all(piece.decode(errors="ignore").encode() == piece for piece in pieces)


class StreamTask(DecodeTask):
    name = "stream"
    method = "decode_stream"
    mode = STREAM
    is_opt_in = True
    verb = "streamed"

    def normalize_answer(self, line: bytes) -> bytes | None:
        """Valid pieces are joined. If any is invalid, the line is kept as it is, so that it never equals a right answer."""
        if not _PIECES.fullmatch(line):
            return None
        pieces = column_pieces(line)
        return pieces_column([b"".join(pieces)]) if are_valid_utf8(pieces) else line

    def serve(self, function: Callable[..., Any], flags: dict[str, bool]) -> Callable[[bytes], bytes]:
        return lambda request: pieces_column(piece or "" for piece in function(column_ids(request)))

    def fields(self, case: str | StoredIds, expected: bytes, actual: bytes | None) -> Json:
        pieces = column_pieces(actual or b"")
        shown = "".join(piece.decode(errors="backslashreplace") for piece in pieces)
        return super().fields(case, expected, None) | {"actual": shown}
