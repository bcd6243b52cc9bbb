"""Reference TSVs, read as a stream."""

import codecs
from binascii import a2b_base64
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from edgeproof.conformance.protocol import PLAIN_IDS, Mode, tidy_ids
from edgeproof.errors import EdgeproofError
from edgeproof.system.files import MIB, not_utf8
from edgeproof.system.text import escape

MAX_LINE_BYTES = 64 * MIB
BATCH_CASES = 2048
_FLAGS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_KEYS = ("tokenizer", "tokenizer_sha256", "tokenizers", "add_special", "parse_special", "category")


@dataclass
class Batch:
    """Consecutive cases that share their task and their `# key: value` settings."""

    mode: Mode
    settings: Mapping[str, str]
    lines: list[int] = field(default_factory=list)
    requests: list[bytes] = field(default_factory=list)
    expected: list[bytes] = field(default_factory=list)


class _BadLine(Exception):
    pass


def comment_lines(settings: Mapping[str, object]) -> bytes:
    spelled = {k: str(v).lower() if isinstance(v, bool) else escape(str(v)) for k, v in settings.items()}
    return "".join(f"# {key}: {value}\n" for key, value in spelled.items()).encode()


def _shown(column: bytes) -> str:
    return escape(column[:200].decode(errors="replace"), 30)


def _text(column: bytes) -> bytes:
    try:
        a2b_base64(column, strict_mode=True).decode()
    except UnicodeDecodeError:
        raise _BadLine(f"the base64 '{_shown(column)}' does not hold UTF-8 text.") from None
    except ValueError:
        raise _BadLine(f"bad base64 '{_shown(column)}'. Use the standard alphabet, with padding.") from None
    return column


def _ids(column: bytes) -> bytes:
    if (ids := tidy_ids(column)) is None:
        wrong = next((part for part in column.split(b",") if not tidy_ids(part)), column)
        raise _BadLine(f"non-numeric id '{_shown(wrong)}'. Ids are whole numbers joined by commas.")
    return ids


def _parse_any(columns: list[bytes]) -> tuple[bool, bytes, bytes]:
    """Whether the case is a pair, its request and its answer. Spreadsheets add quotes and empty columns."""
    columns = [column.strip(b' "') for column in columns]
    while len(columns) > 2 and not columns[-1] and len(columns) != 5:
        columns.pop()
    if len(columns) == 1:
        raise _BadLine("missing tab. A case is base64(text), a tab, then ids; a comment starts with '#'.")
    if not any(columns[2:]):
        return False, _text(columns[0]), _ids(columns[1])
    if len(columns) not in (5, 6):
        raise _BadLine(f"{len(columns)} columns. A case has 2, and a pair has 5 or 6.")
    query, document, max_len, *answer = columns
    if not max_len.isdigit() or len(max_len) > 9:
        raise _BadLine(f"max_len '{_shown(max_len)}' is not a whole number.")
    return True, b"%s\t%s\t%d" % (_text(query), _text(document), int(max_len)), b"\t".join(map(_ids, answer))


def _setting(comment: bytes) -> dict[str, str]:
    key, colon, value = comment.decode(errors="replace").strip('"#\t ').partition(":")
    key, value = key.strip().lower(), value.strip()
    if not colon or key not in _KEYS:
        return {}
    if key.endswith("_special") and value.lower() not in _FLAGS:
        raise _BadLine(f"{key} is '{escape(value, 30)}'. Write true or false.")
    return {key: value}


def _mode(is_pair: bool, settings: Mapping[str, str]) -> Mode:
    flags = (_FLAGS[settings.get(key, "true").lower()] for key in ("add_special", "parse_special"))
    return Mode("pair" if is_pair else "encode", *flags)


def read_batches(path: Path) -> Iterator[Batch]:
    """The file's cases. A setting holds from its line on; a file without cases is an error."""
    settings: dict[str, str] = {}
    batch, batch_is_pair, batch_bytes = None, False, 0
    with path.open("rb") as stream:
        for number, line in enumerate(iter(partial(stream.readline, MAX_LINE_BYTES + 1), b""), 1):
            try:
                if len(line) > MAX_LINE_BYTES:
                    raise _BadLine(f"longer than the limit of {MAX_LINE_BYTES // MIB} MiB.")
                if number == 1:
                    if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                        raise not_utf8(path, 1)
                    if b"\r" in line.rstrip(b"\r\n"):
                        raise _BadLine("lines end in a lone CR. Save the file with LF or CRLF line ends.")
                    line = line.removeprefix(codecs.BOM_UTF8)
                line = line.rstrip(b"\r\n")
                if line.startswith((b"#", b'"#')) or not line.strip(b" "):
                    if changed := _setting(line):
                        settings = settings | changed
                    continue
                columns = line.split(b"\t")
                if len(columns) == 2 and PLAIN_IDS.fullmatch(columns[1]) and line[0] not in b' "':
                    is_pair, request, expected = False, _text(columns[0].rstrip(b" ")), columns[1]
                elif len(columns) >= 5 and not line.strip() and (batch is None or batch_is_pair):
                    continue  # A spreadsheet's empty row among pairs. Among texts, it is the empty text.
                else:
                    is_pair, request, expected = _parse_any(columns)
            except _BadLine as error:
                raise EdgeproofError(f"{path}, line {number}: {error}") from None
            full = batch is not None and (len(batch.lines) == BATCH_CASES or batch_bytes > MIB)
            if batch is None or full or batch.settings is not settings or is_pair != batch_is_pair:
                if batch:
                    yield batch
                batch, batch_is_pair, batch_bytes = Batch(_mode(is_pair, settings), settings), is_pair, 0
            batch.lines.append(number)
            batch.requests.append(request)
            batch.expected.append(expected)
            batch_bytes += len(line)
    if batch is None:
        raise EdgeproofError(
            f"{path} holds no cases, so it proves nothing. Write one with `edgeproof reference`."
        )
    yield batch
