"""Finding and parsing a result of any kind. `verdicts.loading` does that and judges it too."""

from pathlib import Path
from typing import get_args

from edgeproof.errors import EdgeproofError
from edgeproof.results.evidence import WeightsResult
from edgeproof.results.record import Result
from edgeproof.results.store import validated, versioned
from edgeproof.results.study import CompareResult, Reported, StudyResult

STUDY_FILE = "reports/results.json"
_CLASSES: tuple[type[Result], ...] = (StudyResult, CompareResult, WeightsResult, *get_args(Reported))
_KINDS = {kind.model_fields["kind"].default: kind for kind in _CLASSES}


def study_file(path: Path) -> Path:
    """A result file itself, or the results.json of a study folder or of its reports folder."""
    for candidate in (path, path / STUDY_FILE, path / "results.json"):
        if candidate.is_file():
            return candidate
    raise EdgeproofError(
        f"{path} is neither a result file nor a study with {STUDY_FILE}. Run the study first."
    )


def as_study(result: Result) -> StudyResult:
    """A study as it is, or any other result as a study that holds only it."""
    if isinstance(result, StudyResult):
        return result
    if not isinstance(result, Reported):
        raise EdgeproofError(f"A '{result.kind}' result holds nothing to report or compare.")
    return StudyResult(title="edgeproof report", claims=[], accept={}, missing=[], results=[result])


def parse_unjudged(stored: object, origin: object) -> Result:
    """The checksum is not verified, so a file that was edited is still read if it is valid."""
    fields = versioned(stored, origin)
    if fields["kind"] not in _KINDS:
        raise EdgeproofError(f"{origin}: a '{fields['kind']}' file holds nothing to report or compare.")
    return validated(_KINDS[fields["kind"]], fields, origin)


def parse_study(stored: object, origin: object) -> StudyResult:
    """A single result remembers `origin` as its file, unless it names one. Nothing is judged."""
    result = parse_unjudged(stored, origin)
    if isinstance(result, StudyResult):
        return result
    if not isinstance(result, Reported):
        raise EdgeproofError(f"{origin}: a '{result.kind}' file holds nothing to report or compare.")
    return as_study(result if result.file else result.replace(file=str(origin)))
