"""Results as files: written with a checksum, and validated when they are read."""

from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from edgeproof.errors import EdgeproofError
from edgeproof.results.migrate import SCHEMA_VERSION
from edgeproof.results.record import JUDGED, Record, Result
from edgeproof.system.files import Json, content_key, read_json, write_json

R = TypeVar("R", bound=Result)
AnyRecord = TypeVar("AnyRecord", bound=Record)


def _without_verdicts(value: Any) -> Any:
    if isinstance(value, Record):
        return measurements_only(value)
    if isinstance(value, list) and value and isinstance(value[0], Record):
        return [measurements_only(item) for item in value]
    if isinstance(value, dict):
        return {key: _without_verdicts(item) for key, item in value.items()}
    return value


def measurements_only(record: AnyRecord) -> AnyRecord:
    """A copy in which every field that is marked JUDGED is unset, at any depth."""
    declared = type(record).model_fields
    given = record.model_fields_set & declared.keys()
    judged = {name for name in given if JUDGED in declared[name].metadata}
    stripped = record.replace(
        **{name: _without_verdicts(getattr(record, name)) for name in given - judged},
        **{name: declared[name].get_default() for name in judged},
    )
    stripped.model_fields_set.difference_update(judged)
    return stripped


def without_answer(result: R) -> R:
    """An answer depends on what the study accepts, so it does not follow a result into another study."""
    stripped = result.replace(passes=False, verdicts=[])
    stripped.model_fields_set.difference_update(("passes", "verdicts"))
    return stripped


def _checksum(fields: Json) -> str:
    return content_key({key: value for key, value in fields.items() if key != "checksum"})


def sealed(result: R) -> R:
    """The result with a checksum, which reveals later damage to its file."""
    return result.replace(checksum=_checksum(result.to_dict()))


def save(path: Path, result: Result) -> None:
    write_json(path, sealed(result).to_dict())


def damaged(path: object, detail: str = "") -> EdgeproofError:
    return EdgeproofError(
        f"{path} is damaged{detail}. Restore it with `dvc checkout`, or delete it and run again."
    )


def versioned(stored: object, origin: object) -> Json:
    """`stored`, once it is known to be the JSON of a result that this edgeproof can read."""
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


def read_intact(path: Path) -> Json:
    """The JSON of a result file as it is stored. A file that no longer matches its checksum is refused."""
    try:
        stored = read_json(path)
    except EdgeproofError:
        raise damaged(path) from None
    fields = versioned(stored, path)
    if fields.get("checksum") != _checksum(fields):
        raise damaged(path)
    return fields


def load_intact(kind: type[R], path: Path) -> R:
    """A result that a job stored. It is not judged."""
    stored, wanted = read_intact(path), kind.model_fields["kind"].default
    if stored["kind"] != wanted:
        raise EdgeproofError(
            f"{path} holds a '{stored['kind']}' result, and a '{wanted}' result is needed here."
        )
    return validated(kind, stored, path)
