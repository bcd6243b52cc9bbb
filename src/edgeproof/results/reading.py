"""Opening whatever result a user names, as a study."""

from pathlib import Path
from typing import get_args

from edgeproof.errors import EdgeproofError
from edgeproof.results.record import Result
from edgeproof.results.store import validated, versioned
from edgeproof.results.study import Reported, StudyResult
from edgeproof.system.files import read_json

STUDY_FILE = "reports/results.json"
_KINDS: dict[str, type[Result]] = {
    kind.model_fields["kind"].default: kind for kind in (StudyResult, *get_args(Reported))
}


def study_file(path: Path) -> Path:
    """A result file itself, or the results.json of a study folder or of its reports folder."""
    for candidate in (path, path / STUDY_FILE, path / "results.json"):
        if candidate.is_file():
            return candidate
    raise EdgeproofError(
        f"{path} is neither a result file nor a study with {STUDY_FILE}. Run the study first."
    )


def as_study(result: Result) -> StudyResult:
    """A single result is a study of one."""
    if isinstance(result, StudyResult):
        return result
    if not isinstance(result, Reported):
        raise EdgeproofError(f"A '{result.kind}' result holds nothing to report or compare.")
    return StudyResult(title="edgeproof report", claims=[], accept={}, missing=[], results=[result])


def parse_study(stored: object, origin: object) -> StudyResult:
    """A file that was edited is still read, as long as it is valid."""
    fields = versioned(stored, origin)
    if fields["kind"] not in _KINDS:
        raise EdgeproofError(f"{origin}: a '{fields['kind']}' file holds nothing to report or compare.")
    named = fields if fields["kind"] == "study" else {"file": str(origin)} | fields
    return as_study(validated(_KINDS[fields["kind"]], named, origin))


def load_study(path: Path) -> StudyResult:
    return parse_study(read_json(study_file(path)), path)
