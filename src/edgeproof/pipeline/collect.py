"""Gathering a study's current results, and naming those that it lacks."""

from collections.abc import Mapping
from pathlib import Path
from typing import cast

from edgeproof.config.load import PARAMS
from edgeproof.pipeline.jobs import Job, Plan
from edgeproof.pipeline.planner import settings_key
from edgeproof.pipeline.steps.timing import TimingStep, from_each_machine
from edgeproof.results.bench import TimingResult
from edgeproof.results.reading import STUDY_FILE, study_file
from edgeproof.results.record import Result
from edgeproof.results.store import load_intact, sealed
from edgeproof.results.study import MissingJob, StudyResult
from edgeproof.verdicts.judge import judge
from edgeproof.verdicts.loading import load_study
from edgeproof.verdicts.merge import merge_studies

OUTDATED_REPORT = MissingJob(kind="report", reason="it is older than its study; run the study again")


def noting_age(study: StudyResult, folder: Path, name: str) -> StudyResult:
    """A report that the params.yaml in `folder` has moved on from says so under `missing`."""
    if (folder / PARAMS).exists() and study.settings_key not in (None, settings_key(folder)):
        return study.lacking(OUTDATED_REPORT.replace(source=name))
    return study


def load_reported(path: Path) -> StudyResult:
    """A result file, or a study's report."""
    file = study_file(path).resolve()
    study, folder = load_study(path), file.parent.parent
    return noting_age(study, folder, str(path)) if file == folder / STUDY_FILE else study


def merged_files(plan: Plan) -> list[Path]:
    return [study_file(Path(path).expanduser()) for path in plan.merge]


def own_result(job: Job) -> Result | None:
    path, kind = Path(job.output), job.step.result
    return job.step.review(load_intact(kind, path)) if kind and path.exists() else None


def from_other_machines(job: Job) -> list[TimingResult]:
    """An earlier result from the target's own machine is outdated, and never stands in."""
    step = job.step
    if not isinstance(step, TimingStep):
        return []
    found = from_each_machine(cast(type[TimingResult], step.result), Path(job.output))
    found.pop(step.machine.id if step.machine else "", None)
    names = [build.name for build in step.builds]
    return [
        each for each in found.values() if each.target == job.labels["target"] and list(each.builds) == names
    ]


def collect(plan: Plan, fresh: Mapping[str, Result | None] | None = None) -> StudyResult:
    """`fresh` results stand in for the stored ones, by output."""
    found, missing = [], list(plan.blank.missing)
    for job in plan.reported:
        own = fresh[job.output] if fresh and job.output in fresh else own_result(job)
        others = map(job.step.review, from_other_machines(job))
        found += [sealed(judge(each.replace(**job.labels))) for each in (own, *others) if each]
        if not own:
            missing.append(MissingJob(kind=job.step.rule, **job.labels))
    studies = [plan.blank.replace(results=found, missing=missing), *map(load_reported, merged_files(plan))]
    return merge_studies(studies).replace(settings_key=plan.blank.settings_key)
