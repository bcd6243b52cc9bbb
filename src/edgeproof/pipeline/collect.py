"""Gathering a study's current results, and naming those that it lacks."""

from collections.abc import Mapping
from pathlib import Path

from edgeproof import results
from edgeproof.config.load import PARAMS
from edgeproof.pipeline.jobs import Job, Plan
from edgeproof.pipeline.planner import settings_key
from edgeproof.pipeline.steps.timing import TimingStep, from_each_machine
from edgeproof.system.files import Record
from edgeproof.verdicts.merge import merge_studies

OUTDATED_REPORT = {"kind": "report", "reason": "it is older than its study; run the study again"}


def noting_age(study: Record, folder: Path, name: str) -> Record:
    """A report that the params.yaml in `folder` has moved on from says so under `missing`."""
    if (folder / PARAMS).exists() and study.get("settings_key") not in (None, settings_key(folder)):
        return study | {"missing": [*study["missing"], OUTDATED_REPORT | {"source": name}]}
    return study


def load_reported(path: Path) -> Record:
    """A result file, or a study's report."""
    file = results.study_file(path).resolve()
    study, folder = results.load_study(path), file.parent.parent
    return noting_age(study, folder, str(path)) if file == folder / results.STUDY_FILE else study


def merged_files(plan: Plan) -> list[Path]:
    return [results.study_file(Path(path).expanduser()) for path in plan.report["merge"]]


def own_result(job: Job) -> Record | None:
    path = Path(job.output)
    return job.step.review(results.load_intact(path)) if path.exists() else None


def from_other_machines(job: Job) -> list[Record]:
    """An earlier result from the target's own machine is outdated, and never stands in."""
    step = job.step
    if not isinstance(step, TimingStep):
        return []
    found = from_each_machine(Path(job.output))
    found.pop(step.machine.id if step.machine else "", None)
    names = [build.name for build in step.builds]
    return [r for r in found.values() if r["target"] == job.labels["target"] and list(r["builds"]) == names]


def collect(plan: Plan, fresh: Mapping[str, Record | None] | None = None) -> Record:
    """`fresh` results stand in for the stored ones, by output."""
    study = {key: plan.report[key] for key in ("title", "claims", "accept", "pinned")}
    study |= {"results": [], "missing": list(plan.report["missing"])}
    for job in plan.reported:
        own = fresh[job.output] if fresh and job.output in fresh else own_result(job)
        others = map(job.step.review, from_other_machines(job))
        study["results"] += [
            results.seal(job.step.rule, each | job.labels) for each in (own, *others) if each
        ]
        if not own:
            study["missing"].append({"kind": job.step.rule, **job.labels})
    merged = merge_studies([study, *map(load_reported, merged_files(plan))])
    return merged | {"settings_key": plan.report["settings_key"]}
