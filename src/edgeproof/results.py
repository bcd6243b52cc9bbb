"""Versioned result files: what every stage writes and the report reads."""

from pathlib import Path

from edgeproof.errors import EdgeproofError
from edgeproof.files import Record, content_key, read_json, write_json

SCHEMA_VERSION = 1


def seal(kind: str, fields: Record) -> Record:
    """A result with its version, its kind, and a checksum that reveals later damage."""
    body = {key: value for key, value in fields.items() if key != "checksum"}
    body = {"schema_version": SCHEMA_VERSION, "kind": kind, **body}
    return {**body, "checksum": content_key(body)}


def save(path: Path, kind: str, fields: Record) -> None:
    write_json(path, seal(kind, fields))


def verify(result: object, origin: object) -> Record:
    if not isinstance(result, dict) or not isinstance(result.get("schema_version"), int):
        raise EdgeproofError(f"{origin}: not an edgeproof result file (it has no schema_version).")
    if result["schema_version"] > SCHEMA_VERSION:
        raise EdgeproofError(
            f"{origin}: has schema_version {result['schema_version']}, and this edgeproof reads up to "
            f"{SCHEMA_VERSION}. Upgrade edgeproof."
        )
    if not isinstance(result.get("kind"), str):
        raise EdgeproofError(f"{origin}: not an edgeproof result file (it has no kind).")
    return result


def is_intact(result: Record) -> bool:
    return result.get("checksum") == content_key({k: v for k, v in result.items() if k != "checksum"})


def load(path: Path) -> Record:
    return verify(read_json(path), path)


def load_intact(path: Path) -> Record:
    """A result that the pipeline stored, refused if it is not as it was written."""
    try:
        result = read_json(path)
    except EdgeproofError:
        result = None
    if result is None or not is_intact(verify(result, path)):
        raise EdgeproofError(
            f"{path} is damaged. Restore it with `dvc checkout`, or delete it and run again."
        )
    return result
