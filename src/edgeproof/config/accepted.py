"""accepted.yaml: causes that are accepted for just the characters or inputs that it lists."""

import io
import re
from collections.abc import Iterable, Mapping
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import unicodedata2 as unicodedata
from pydantic import BeforeValidator
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from edgeproof.config.load import load_section
from edgeproof.config.schema import Settings
from edgeproof.system.files import read_text, write_text

ACCEPTED = Path("accepted.yaml")
_HEADING = """\
Written by `edgeproof accept`. Review it, delete what you do not accept, and commit it.
Each cause is accepted for the characters or inputs under it, and fails when it hits any other."""


def _code_point_range(value: Any) -> tuple[int, int]:
    found = re.fullmatch(
        r"U\+([0-9A-F]{1,6})(?: *(?:\.\.|-) *U\+([0-9A-F]{1,6}))?", str(value).strip().upper()
    )
    if not found or not int(found[1], 16) <= int(found[2] or found[1], 16) <= 0x10FFFF:
        raise ValueError(f"'{value}' is not a code point such as U+200B, or a range such as U+2000..U+200A.")
    return int(found[1], 16), int(found[2] or found[1], 16)


class Pin(Settings):
    characters: list[Annotated[tuple[int, int], BeforeValidator(_code_point_range)]] = []
    inputs: dict[str, str] = {}  # The key is what counts. The text beside it is for the reader.


class Accepted(Settings):
    checks: dict[str, dict[str, Pin]] = {}


def load_accepted() -> Accepted:
    return load_section(Accepted, ACCEPTED) if ACCEPTED.exists() else Accepted()


def _name(code: int) -> str:
    return str(unicodedata.name(chr(code), "(no name)"))


def _ranges(codes: Iterable[int]) -> CommentedSeq:
    listed = CommentedSeq()
    for _, run in groupby(enumerate(sorted(codes)), lambda pair: pair[1] - pair[0]):
        consecutive = [code for _, code in run]
        ends = dict.fromkeys((consecutive[0], consecutive[-1]))
        listed.append("..".join(f"U+{code:04X}" for code in ends))
        listed.yaml_add_eol_comment(" to ".join(map(_name, ends)), len(listed) - 1, column=0)
    return listed


def save_pins(pins: Mapping[tuple[str, str], tuple[Iterable[int], Mapping[str, str]]]) -> None:
    """Replace the entries for these (check, cause) pairs. The rest of the file stays, comments included."""
    yaml = YAML()
    yaml.width = 1 << 20
    document = yaml.load(read_text(ACCEPTED)) if ACCEPTED.exists() else None
    if not document:
        document = CommentedMap()
        document.yaml_set_start_comment(_HEADING)
    checks = document["checks"] = document.get("checks") or CommentedMap()
    for (check, cause), (characters, inputs) in pins.items():
        entry = {
            "characters": _ranges(characters),
            "inputs": dict(sorted(inputs.items(), key=lambda item: item[::-1])),
        }
        checks.setdefault(check, CommentedMap())[cause] = {
            key: value for key, value in entry.items() if value
        }
    yaml.dump(document, text := io.StringIO())
    write_text(ACCEPTED, text.getvalue())
