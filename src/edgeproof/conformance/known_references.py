"""Finding the tokenizer that wrote a TSV.

A TSV holds no local path, so that it is the same on every machine. The path is kept in the cache instead, under the
hashes of the tokenizer and its chat template.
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
    """Two models can share a tokenizer and differ in their chat template."""
    template = [settings["chat_template_sha256"]] if "chat_template_sha256" in settings else []
    return cache_dir("references") / content_key(
        settings.get("tokenizer_sha256"), settings.get("family"), *template
    )


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def remember(reference: "Reference", settings: Mapping[str, str]) -> None:
    """`settings` are those that identify it in the TSV's header."""
    files, options = reference.files, reference.options
    if not files.command:
        place = files.pinned if files.repo else _absolute(files.pinned)
        template = [_absolute(options.chat_template)] if options.chat_template else []
        with suppress(OSError):
            write_json(_cache_entry(settings), [place, options.family, options.pattern, *template])


def reference_behind(settings: Mapping[str, str], named: str | None = None) -> "Reference | None":
    """The tokenizer of a TSV with these settings, or the one that is `named`. None if it is missing or has changed."""
    from edgeproof.conformance.reference import Reference, ReferenceOptions

    place, family, pattern = named or settings.get("tokenizer"), settings.get("family"), None
    template: list[str] = []
    if not (entry := _cache_entry(settings)).exists():  # The tokenizer alone can still spell tokens.
        entry = _cache_entry({key: value for key, value in settings.items() if key != "chat_template_sha256"})
    with suppress(EdgeproofError, OSError):
        cached, family, pattern, *template = read_json(entry)
        place = place or (cached if Path(cached).exists() else None)
    if not place or place.startswith(PROGRAM):  # A comment in a file must never start a program.
        return None
    try:
        reference = Reference(
            place, ReferenceOptions(family, pattern, chat_template=next(iter(template), None))
        )
    except (EdgeproofError, OSError):
        return None
    digest = reference.identity.get("tokenizer_sha256")
    return reference if settings.get("tokenizer_sha256", digest) == digest else None
