"""`gate` and `compare`, whose exit status a release may rest on."""

from collections.abc import Sequence
from contextlib import chdir, suppress
from pathlib import Path

from edgeproof.errors import EdgeproofError, explaining_os_errors
from edgeproof.jobs.spec import Location
from edgeproof.pipeline.current import Reading, current_results, is_study, open_current, read_folder
from edgeproof.pipeline.planner import plan_study
from edgeproof.pipeline.reporting import JUNIT, correct_report
from edgeproof.pipeline.revision import report_at, study_at
from edgeproof.report.junit import junit
from edgeproof.results.record import Result
from edgeproof.results.study import CompareResult, StudyResult
from edgeproof.system.files import write_text
from edgeproof.verdicts import compare as comparing
from edgeproof.verdicts.gate import Answer, examine, strictly
from edgeproof.verdicts.loading import load_study, shareable_study
from edgeproof.verdicts.study import Study


def _baseline(name: str) -> StudyResult:
    """OLD is taken as it was reported. It is meant to be older than its inputs."""
    return load_study(Path(name)) if Path(name).exists() else report_at(name)


def _as_it_stands(name: str) -> StudyResult:
    if Path(name).exists():
        return open_current(Path(name), Reading())
    with study_at(name) as folder:
        return read_folder(folder, name, Reading(any_machine=True))


def _as_asked(answer: Answer, strict: bool) -> Answer:
    return Answer(strictly(answer.items)) if strict else answer


def gate(path: Path, strict: bool = False) -> Answer:
    """A study folder is judged by its results and not by its report, which is then made to say the same."""
    if not is_study(path):
        return _as_asked(Answer(examine(Study(open_current(path, Reading())))), strict)
    with chdir(path):
        plan = plan_study()
        record = current_results(plan, Reading())
        usual = Answer(examine(Study(record)))
        answer = _as_asked(usual, strict)
        with suppress(OSError, EdgeproofError):  # A study may be read-only, and its report damaged.
            correct_report(plan, record, usual.passes)
        with suppress(OSError):
            write_text(JUNIT, junit(answer.items))
    return answer


@explaining_os_errors()
def compare(
    old: Location | Result,
    new: Location | Result,
    *,
    threshold: float = 0.1,
    noise: float = 0.1,
    quality_threshold: float = comparing.QUALITY_THRESHOLD,
    allow_changed: str | Sequence[str] = (),
) -> CompareResult:
    """Find what got worse between two sets of results.

    Args:
        old: A study folder, a result file, a git revision of the study in this folder, or a result.
        new: The same, to hold against it.
        threshold: The slowdown that counts, as a share.
        noise: How much a speed varies from one whole run to the next, as a standard deviation.
        quality_threshold: The rise in perplexity that counts, as a share.
        allow_changed: Keys of a model file's metadata that are meant to differ, such as `tokenizer.chat_template`.
    """
    before = shareable_study(old) if isinstance(old, Result) else _baseline(str(old))
    after = shareable_study(new) if isinstance(new, Result) else _as_it_stands(str(new))
    keys = allow_changed if isinstance(allow_changed, str) else ",".join(allow_changed)
    return comparing.compare(
        before, after, threshold, noise, quality_threshold, keys.replace(",", " ").split()
    )
