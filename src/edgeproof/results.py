"""Versioned result files: what every stage writes and the report reads."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from edgeproof.errors import EdgeproofError
from edgeproof.system.files import Record, content_key, read_json, write_json

SCHEMA_VERSION = 1
STUDY_FILE = "reports/results.json"
# Mismatches without a cause: those that no experiment explains, and those that a hunt had no time for.
UNEXPLAINED, UNEXAMINED = "unexplained-mismatches", "unexamined-mismatches"
CONFORMANCE_KINDS = ("check", "audit", "hunt")
# What a study would have called a result that was made by a single command.
_DEFAULT_NAMES: dict[str, Record] = {
    **{kind: {"check": "tokenizer"} for kind in CONFORMANCE_KINDS},
    **{kind: {"benchmark": "bench", "target": "local"} for kind in ("bench", "recommend")},
    "import": {},
}


def seal(kind: str, fields: Record) -> Record:
    """A result with its version, its kind, and a checksum that reveals later damage."""
    body = {key: value for key, value in fields.items() if key not in ("checksum", "kind", "schema_version")}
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


def damaged(path: Path) -> EdgeproofError:
    return EdgeproofError(f"{path} is damaged. Restore it with `dvc checkout`, or delete it and run again.")


def load_intact(path: Path) -> Record:
    """A result that the pipeline stored, refused if it is not as it was written."""
    try:
        result = read_json(path)
    except EdgeproofError:
        result = None
    if result is None or not is_intact(verify(result, path)):
        raise damaged(path)
    return result


def study_file(path: Path) -> Path:
    """A result file itself, or the results.json of a study folder or of its reports folder."""
    for candidate in (path, path / STUDY_FILE, path / "results.json"):
        if candidate.is_file():
            return candidate
    raise EdgeproofError(
        f"{path} is neither a result file nor a study with {STUDY_FILE}. Run the study first."
    )


def as_study(result: Record, origin: object) -> Record:
    """A single result is a study of one."""
    if result["kind"] == "study":
        return result
    if result["kind"] not in _DEFAULT_NAMES:
        raise EdgeproofError(f"{origin}: a '{result['kind']}' file holds nothing to report or compare.")
    names = {"file": str(origin)} | _DEFAULT_NAMES[result["kind"]]
    return {
        "title": "edgeproof report",
        "claims": [],
        "accept": {},
        "missing": [],
        "results": [names | result],
    }


def load_study(path: Path) -> Record:
    return as_study(load(study_file(path)), path)


@contextmanager
def blaming_damage(paths: Iterable[Path]) -> Iterator[None]:
    """An edited result may still be read. If reading it fails, the edit is named as the cause."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ArithmeticError):
        for path in paths:
            if path.exists():
                load_intact(study_file(path))
        raise
