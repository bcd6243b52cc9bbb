"""A study as it stands now, for the commands whose exit status a release may rest on."""

import json
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from edgeproof.config.accepted import ACCEPTED
from edgeproof.config.load import PARAMS
from edgeproof.errors import EdgeproofError
from edgeproof.pipeline.collect import OUTDATED_REPORT, collect, load_reported, noting_age
from edgeproof.pipeline.execute import evaluate
from edgeproof.pipeline.jobs import Job, Plan
from edgeproof.pipeline.planner import plan_study
from edgeproof.pipeline.reporting import JUNIT
from edgeproof.report.junit import junit
from edgeproof.results.conformance import HuntResult
from edgeproof.results.reading import STUDY_FILE, load_study, parse_study
from edgeproof.results.record import Result
from edgeproof.results.study import MissingJob, StudyResult
from edgeproof.system.files import content_key, write_text
from edgeproof.system.progress import say
from edgeproof.verdicts.gate import Item, examine
from edgeproof.verdicts.study import Study


def is_study(path: Path) -> bool:
    return (path / PARAMS).is_file()


def _afresh(job: Job, plan: Plan) -> Result | None:
    from edgeproof.conformance.hunt import merge_shards

    try:
        if job.step.rule != "hunt":
            return evaluate(job)
        return merge_shards([cast(HuntResult, evaluate(plan.job(shard))) for shard in job.needs()])
    except (EdgeproofError, OSError) as error:
        say(f"Error: {error}")
        return None


def current_results(plan: Plan) -> StudyResult:
    """The stored results, except that a program which may have changed unseen is checked again."""
    volatile = {
        job.output: job for job in plan.reported if job.step.is_volatile and Path(job.output).exists()
    }
    for name in dict.fromkeys(job.labels["check"] for job in volatile.values()):
        say(f"Checking '{name}' again, since it does not list the `files` that its program reads.")
    return collect(plan, {output: _afresh(job, plan) for output, job in volatile.items()})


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
            return noting_age(parse_study(stored, name), Path(folder), name)
    except (DvcException, SCMError, OSError, json.JSONDecodeError) as error:
        raise EdgeproofError(
            f"'{name}' is neither a path nor a git revision whose {STUDY_FILE} DVC can read ({error}). "
            "A revision needs a committed dvc.lock, and its data in the cache or a remote."
        ) from None


def open_reported(name: str) -> StudyResult:
    """What a folder or a result file holds; failing that, a git revision of the study in this folder."""
    return load_reported(Path(name)) if Path(name).exists() else _from_revision(name)


def _contents(study: StudyResult) -> str:
    return content_key(study.replace(checksum=None, settings_key=None, title="").to_dict())


def open_current(name: str) -> StudyResult:
    """Likewise, but a study's report counts only if it shows what the study now holds."""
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
            return reported.lacking(MissingJob(kind="report", reason=f"its study no longer runs: {error}"))
        if not reported or _contents(stored) != _contents(reported):
            return stored.lacking(OUTDATED_REPORT)
        return current_results(plan)


def gate(path: Path) -> list[Item]:
    """A study folder is judged by its results and not by its report, and its JUnit file then says the same."""
    if not is_study(path):
        return examine(Study(open_current(str(path))))
    with chdir(path):
        items = examine(Study(current_results(plan_study())))
        with suppress(OSError):  # A study may be read-only.
            write_text(JUNIT, junit(items))
    return items
