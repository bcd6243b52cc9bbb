"""The plan of a study: jobs whose outputs are named by a key of everything that shapes them.

So an output that exists is current, whichever engine, clone or commit made it. The words before the key are
only a hint to the reader: an output is found again by its key.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

from edgeproof.errors import EdgeproofError
from edgeproof.pipeline.step import WORK, Input, Step
from edgeproof.pipeline.steps import STEPS
from edgeproof.results.study import StudyResult
from edgeproof.system.files import Json, read_json, write_json

MAX_JOBS = 20_000
PLAN_FILE = WORK / "plan.json"


def slug(*names: str) -> str:
    """Safe in a path and in a Snakemake wildcard. The key beside it keeps names apart."""
    return "-".join(re.sub(r"[^A-Za-z0-9_]+", "_", name)[:32] for name in names)


def digest_file(path: Path) -> Path:
    """Models and TSVs cannot hold their own checksum, so it lies beside them."""
    return path.with_name(path.name + ".digest")


def _key_in(name: str) -> str:
    return Path(name.partition("/")[0]).stem.rpartition("-")[2]


def _finished_outputs(kind: type[Step]) -> dict[str, str]:
    """By key."""
    folder = Path(kind.folder)
    in_subfolders = (digest.with_suffix("") for digest in folder.glob(f"*/*{kind.suffix}.digest"))
    paths = [*folder.glob(f"[!.]*{kind.suffix}"), *in_subfolders]
    return {_key_in(str(path.relative_to(folder))): str(path) for path in paths if path.is_file()}


@dataclass
class Job:
    step: Step
    output: str
    labels: dict[str, str] = field(default_factory=dict)  # The names that the report shows.

    def needs(self) -> list[str]:
        return list(dict.fromkeys(each.name for each in self.step.inputs() if each.is_made))


@dataclass
class Plan:
    jobs: dict[str, Job] = field(default_factory=dict)
    # What the report shows. Two entries of params.yaml that differ only in name are one job, shown twice.
    reported: list[Job] = field(default_factory=list)
    # The study before any result: its title, claims and acceptance, and what it asks for that no job can give.
    blank: StudyResult = field(
        default_factory=lambda: StudyResult(title="", claims=[], accept={}, missing=[], results=[])
    )
    merge: list[str] = field(default_factory=list)
    again: list[str] = field(default_factory=list)  # Outputs that exist, and are not known to be current.
    _finished: dict[str, dict[str, str]] = field(default_factory=dict)

    def add(self, step: Step, hint: str, labels: dict[str, str] | None = None) -> Input:
        """Returns the output, as an input for later steps. With `labels`, its result is reported."""
        if step.rule not in self._finished:
            self._finished[step.rule] = _finished_outputs(type(step))
        name = step.file_name(hint)
        output = self._finished[step.rule].setdefault(_key_in(name), f"{step.folder}/{name}")
        job = Job(step, output, labels or {})
        self.jobs.setdefault(output, job)
        if len(self.jobs) > MAX_JOBS:
            raise EdgeproofError(f"this makes more jobs than the limit of {MAX_JOBS:,}. Split the study.")
        if labels is not None:
            self.reported.append(job)
        return Input(name=output, key=step.key(per_machine=False), is_made=True)

    def job(self, output: str) -> Job:
        if output not in self.jobs:
            raise EdgeproofError(f"{output} is not an output of the current params.yaml.")
        return self.jobs[output]

    def outputs_of(self, stage: str) -> list[str]:
        return [job.output for job in self.jobs.values() if job.step.stage == stage]

    def save(self) -> None:
        def stored(job: Job) -> Json:
            return {
                "rule": job.step.rule,
                "spec": job.step.model_dump(),
                "output": job.output,
                "labels": job.labels,
            }

        jobs = {output: stored(job) for output, job in self.jobs.items()}
        reported = list(map(stored, self.reported))
        write_json(
            PLAN_FILE,
            {
                "jobs": jobs,
                "reported": reported,
                "blank": self.blank.to_dict(),
                "merge": self.merge,
                "again": self.again,
            },
        )

    @classmethod
    def load(cls) -> "Plan":
        def job(stored: Json) -> Job:
            return Job(
                STEPS[stored["rule"]].model_validate(stored["spec"]), stored["output"], stored["labels"]
            )

        saved = read_json(PLAN_FILE)
        jobs = {output: job(stored) for output, stored in saved["jobs"].items()}
        return cls(
            jobs,
            list(map(job, saved["reported"])),
            StudyResult(**saved["blank"]),
            saved["merge"],
            saved["again"],
        )
