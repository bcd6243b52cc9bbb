"""Opening result files. A result is migrated, validated and judged here, so a verdict in a file is never trusted."""

from pathlib import Path

from edgeproof.results import reading, store
from edgeproof.results.record import Result
from edgeproof.results.study import StudyResult
from edgeproof.system.files import read_json
from edgeproof.verdicts.judge import judge


def load_result(path: Path, *, intact: bool = False) -> Result:
    """A result of any kind. With `intact`, a file that no longer matches its checksum is refused."""
    return judge(reading.parse_unjudged(store.read_intact(path) if intact else read_json(path), path))


def parse_study(stored: object, origin: object) -> StudyResult:
    """The JSON of a study, or of a single result as a study of one. Errors name it as `origin`."""
    return judge(reading.parse_study(stored, origin))


def load_study(path: Path) -> StudyResult:
    """A result file, a study's folder or its reports folder."""
    return parse_study(read_json(reading.study_file(path)), path)
