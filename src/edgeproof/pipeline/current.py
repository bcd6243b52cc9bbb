"""A study as it stands now, for `gate` and `compare`, whose exit status a release may rest on."""

import json
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from edgeproof.config.accepted import ACCEPTED
from edgeproof.config.load import PARAMS
from edgeproof.errors import EdgeproofError, explaining_os_errors
from edgeproof.jobs.spec import Location
from edgeproof.pipeline.collect import OUTDATED_REPORT, collect, flag_if_outdated, load_reported
from edgeproof.pipeline.execute import evaluate, make_output
from edgeproof.pipeline.job import Job
from edgeproof.pipeline.plan import Plan
from edgeproof.pipeline.planner import plan_study
from edgeproof.pipeline.reporting import JUNIT
from edgeproof.report.junit import junit
from edgeproof.results.record import Result
from edgeproof.results.study import CompareResult, MissingJob, StudyResult
from edgeproof.system.files import content_key, write_text
from edgeproof.system.privacy import shareable_text
from edgeproof.system.progress import say
from edgeproof.verdicts import compare as comparing
from edgeproof.verdicts.gate import Answer, examine, strictly
from edgeproof.verdicts.judge import judge
from edgeproof.verdicts.loading import STUDY_FILE, load_study, parse_study, shareable_study
from edgeproof.verdicts.study import Study


def is_study(path: Path) -> bool:
    return (path / PARAMS).is_file()


def _with_fresh_inputs(job: Job, plan: Plan, folder: Path) -> Job:
    """The inputs that are volatile or absent are made in `folder`, and the returned job reads them there."""
    moved = {}
    for needed in map(plan.job, job.needs()):
        if needed.is_volatile or not Path(needed.output).exists():
            moved[needed.output] = str(folder / needed.output)
            make_output(_with_fresh_inputs(needed, plan, folder).writing_to(moved[needed.output]))

    def relocated(value: object) -> object:
        if isinstance(value, tuple):
            return tuple(map(relocated, value))
        return moved.get(value, value) if isinstance(value, str) else value

    spec = job.spec.model_copy(update={name: relocated(value) for name, value in job.spec})
    return job.model_copy(update={"spec": spec})


def _run_afresh(job: Job, plan: Plan) -> Result | None:
    """It stores nothing in the study."""
    with TemporaryDirectory() as folder:
        try:
            result = evaluate(_with_fresh_inputs(job, plan, Path(folder)).writing_to(f"{folder}/result.json"))
        except (EdgeproofError, OSError):
            # The error may quote the program's command and what it printed, and this goes to a CI's log.
            say(f"Error: the check '{job.labels['check']}' could not be run. `edgeproof run` says why.")
            return None
    return judge(result) if result else None


def current_results(plan: Plan) -> StudyResult:
    """The stored results, except that a program which may have changed unseen is checked again."""
    volatile = {job.output: job for job in plan.reported if job.is_volatile and Path(job.output).exists()}
    for name in dict.fromkeys(job.labels["check"] for job in volatile.values()):
        say(f"Checking '{name}' again, since it does not list the `files` that its program reads.")
    return collect(plan, {output: _run_afresh(job, plan) for output, job in volatile.items()})


def _from_revision(name: str) -> StudyResult:
    import dvc.api
    from dvc.exceptions import DvcException
    from dvc.scm import SCMError

    try:
        stored = json.loads(dvc.api.read(STUDY_FILE, rev=name, mode="rb"))
        with TemporaryDirectory() as folder:
            for file in (PARAMS, ACCEPTED):
                with suppress(DvcException, OSError):
                    Path(folder, file).write_bytes(dvc.api.read(str(file), rev=name, mode="rb"))
            return flag_if_outdated(parse_study(stored, name), Path(folder), name)
    except (DvcException, SCMError, OSError, json.JSONDecodeError) as error:
        raise EdgeproofError(
            f"'{name}' is neither a path nor a git revision whose {STUDY_FILE} DVC can read ({error}). "
            "A revision needs a committed dvc.lock, and its data in the cache or a remote."
        ) from None


def open_reported(name: str) -> StudyResult:
    """What a folder or a result file holds; failing that, a git revision of the study in this folder."""
    return load_reported(Path(name)) if Path(name).exists() else _from_revision(name)


def _contents(study: StudyResult) -> str:
    results = [result.replace(checksum=None) for result in study.results]
    return content_key(
        study.replace(checksum=None, settings_key=None, title="", results=results).model_dump()
    )


def open_current(name: str) -> StudyResult:
    """As `open_reported`, but a study's report counts only if it shows what the study now holds."""
    path = Path(name)
    folder = path.parent if path.name == "reports" and is_study(path.parent) else path
    if not is_study(folder):
        return open_reported(name)
    reported = load_study(folder) if (folder / STUDY_FILE).exists() else None
    with chdir(folder):
        try:
            plan = plan_study()
            stored = collect(plan)
        except EdgeproofError as error:
            if not reported:
                raise
            return reported.lacking(
                MissingJob(kind="report", reason=f"its study no longer runs: {shareable_text(str(error))}")
            )
        if not reported or _contents(stored) != _contents(reported):
            return stored.lacking(OUTDATED_REPORT)
        return current_results(plan)


def gate(path: Path, strict: bool = False) -> Answer:
    """A study folder is judged by its results and not by its report, and its JUnit file then says the same."""
    if is_study(path):
        with chdir(path):
            record = current_results(plan_study())
    else:
        record = open_current(str(path))
    items = examine(Study(record))
    answer = Answer(strictly(items) if strict else items)
    if is_study(path):
        with suppress(OSError):  # A study may be read-only.
            write_text(path / JUNIT, junit(answer.items))
    return answer


@explaining_os_errors()
def compare(
    old: Location | Result,
    new: Location | Result,
    *,
    threshold: float = 0.1,
    noise: float = 0.1,
    quality_threshold: float = comparing.QUALITY_THRESHOLD,
) -> CompareResult:
    """Find what got worse between two sets of results.

    Args:
        old: A study folder, a result file, a git revision of the study in this folder, or a result.
        new: The same, to hold against it.
        threshold: The slowdown that counts, as a share.
        noise: How much a speed varies from one whole run to the next, as a standard deviation.
        quality_threshold: The rise in perplexity that counts, as a share.
    """
    before = shareable_study(old) if isinstance(old, Result) else open_reported(str(old))
    after = shareable_study(new) if isinstance(new, Result) else open_current(str(new))
    return comparing.compare(before, after, threshold, noise, quality_threshold)
