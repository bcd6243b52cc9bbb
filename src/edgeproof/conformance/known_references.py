"""Finding the tokenizer that wrote a TSV.

A TSV holds no local path, so that it is the same on every machine. The path is kept in the cache instead, under the
tokenizer's hash.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from edgeproof.errors import EdgeproofError
from edgeproof.models.locate import PROGRAM
from edgeproof.system.files import cache_dir, content_key, read_json, write_json

if TYPE_CHECKING:
    from edgeproof.conformance.reference import Reference


def _cache_entry(settings: Mapping[str, str]) -> Path:
    return cache_dir("references") / content_key(settings.get("tokenizer_sha256"), settings.get("family"))


def remember(reference: "Reference") -> None:
    files, options = reference.files, reference.options
    if not files.command:
        place = files.pinned if files.repo else str(Path(files.pinned).expanduser().absolute())
        with suppress(OSError):
            write_json(_cache_entry(reference.identity), [place, options.family, options.pattern])


def reference_behind(settings: Mapping[str, str], named: str | None = None) -> "Reference | None":
    """The tokenizer of a TSV with these settings, or the one that is `named`. None if it is missing or has changed."""
    from edgeproof.conformance.reference import Reference, ReferenceOptions

    place, family, pattern = named or settings.get("tokenizer"), settings.get("family"), None
    with suppress(EdgeproofError, OSError):
        cached, family, pattern = read_json(_cache_entry(settings))
        place = place or (cached if Path(cached).exists() else None)
    if not place or place.startswith(PROGRAM):  # A comment in a file must never start a program.
        return None
    try:
        reference = Reference(place, ReferenceOptions(family, pattern))
    except (EdgeproofError, OSError):
        return None
    digest = reference.identity.get("tokenizer_sha256")
    return reference if settings.get("tokenizer_sha256", digest) == digest else None
