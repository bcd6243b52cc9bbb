"""Results as files: written with a checksum, and validated when they are read."""

from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from edgeproof.errors import EdgeproofError
from edgeproof.results.record import SCHEMA_VERSION, Result
from edgeproof.system.files import Json, content_key, read_json, write_json

R = TypeVar("R", bound=Result)


def _checksum(fields: Json) -> str:
    return content_key({key: value for key, value in fields.items() if key != "checksum"})


def sealed(result: R) -> R:
    """With a checksum that reveals later damage."""
    return result.replace(checksum=_checksum(result.to_dict()))


def save(path: Path, result: Result) -> None:
    write_json(path, sealed(result).to_dict())


def damaged(path: object, detail: str = "") -> EdgeproofError:
    return EdgeproofError(
        f"{path} is damaged{detail}. Restore it with `dvc checkout`, or delete it and run again."
    )


def versioned(stored: object, origin: object) -> Json:
    """The JSON of a result whose version can be read here."""
    if not isinstance(stored, dict) or not isinstance(stored.get("schema_version"), int):
        raise EdgeproofError(f"{origin}: not an edgeproof result file (it has no schema_version).")
    if stored["schema_version"] > SCHEMA_VERSION:
        raise EdgeproofError(
            f"{origin}: has schema_version {stored['schema_version']}, and this edgeproof reads up to "
            f"{SCHEMA_VERSION}. Upgrade edgeproof."
        )
    if not isinstance(stored.get("kind"), str):
        raise EdgeproofError(f"{origin}: not an edgeproof result file (it has no kind).")
    return stored


def validated(kind: type[R], stored: Json, origin: object) -> R:
    try:
        return kind.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))[:200] or "top level"
        raise damaged(origin, f" ({where}: {first['msg'][:200]})") from None


def load_intact(kind: type[R], path: Path) -> R:
    """A result that the pipeline stored, refused if it is not as it was written."""
    try:
        stored = read_json(path)
    except EdgeproofError:
        raise damaged(path) from None
    if versioned(stored, path).get("checksum") != _checksum(stored):
        raise damaged(path)
    return validated(kind, stored, path)
