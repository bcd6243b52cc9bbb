"""File names and HTML anchors, made from the names that users chose."""

import re

from edgeproof.system.files import content_key
from edgeproof.verdicts.study import Subject


def file_stem(*names: str) -> str:
    """A name that is safe in a path. Unusual or long names get a short hash, so that they stay distinct."""
    text = " ".join(names).strip()
    stem = re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")
    if re.fullmatch(r"[a-z0-9_ -]{1,60}", text):
        return stem
    return f"{stem[:60]}-{content_key(text)[:6]}".lstrip("-")


def engine_file_name(subject: Subject) -> str:
    """The path, in the report's folder, of the settings that are recommended for the subject."""
    return f"engine/{file_stem(subject.model, subject.target)}-{subject.machine.id[:6]}.conf"
