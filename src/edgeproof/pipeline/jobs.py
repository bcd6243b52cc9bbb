"""The plan of a study: jobs whose outputs are named by a key of everything that shapes them.

So an output that exists is current, whichever engine, clone or commit made it.
"""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from edgeproof.errors import EdgeproofError
from edgeproof.files import Record, read_json, write_json

WORK = Path("data/work")
PLAN_FILE = WORK / "plan.json"
# Where each rule's outputs lie, and the DVC stage that owns them.
RULES = {
    "model": ("data/models", "models"),
    "reference": ("data/references", "conformance"),
    "check": ("data/results/conformance/check", "conformance"),
    "audit": ("data/results/conformance/audit", "conformance"),
    "hunt_shard": ("data/results/conformance/shards", "conformance"),
    "hunt": ("data/results/conformance/hunt", "conformance"),
    "native": (f"{WORK}/native", None),
    "bench": ("data/results/bench/measured", "bench"),
    "recommend": ("data/results/bench/recommended", "bench"),
    "import": ("data/results/bench/imported", "bench"),
}
REPORTED = ("check", "audit", "hunt", "bench", "recommend", "import")


def slug(*names: str) -> str:
    """Safe in a path and in a Snakemake wildcard. The key beside it keeps names apart."""
    return "-".join(re.sub(r"[^A-Za-z0-9_]+", "_", name)[:32] for name in names)


@dataclass
class Job:
    rule: str
    output: str
    inputs: list[str] = field(default_factory=list)
    spec: Record = field(default_factory=dict)
    labels: Record = field(default_factory=dict)  # The names that the report shows.

    def siblings(self) -> list[Path]:
        """The same timing from other machines and builds: all of its name is equal but the last key."""
        own = Path(self.output)
        if self.rule not in ("bench", "recommend"):
            return []
        return sorted(set(own.parent.glob(f"{own.name.rpartition('-')[0]}-*.json")) - {own})


@dataclass
class Plan:
    jobs: dict[str, Job] = field(default_factory=dict)
    report: Record = field(default_factory=dict)

    def add(self, rule: str, name: str, inputs: list[str], spec: Record, labels: Record | None = None) -> str:
        output = f"{RULES[rule][0]}/{name}"
        self.jobs.setdefault(output, Job(rule, output, inputs, spec, labels or {}))
        return output

    def job(self, output: str) -> Job:
        if output not in self.jobs:
            raise EdgeproofError(f"{output} is not an output of the current params.yaml.")
        return self.jobs[output]

    def reported(self) -> Iterator[Job]:
        return (job for job in self.jobs.values() if job.rule in REPORTED)

    def outputs_of(self, stage: str) -> list[str]:
        return [job.output for job in self.jobs.values() if RULES[job.rule][1] == stage]

    def save(self) -> None:
        write_json(PLAN_FILE, asdict(self))

    @classmethod
    def load(cls) -> "Plan":
        saved = read_json(PLAN_FILE)
        return cls({output: Job(**job) for output, job in saved["jobs"].items()}, saved["report"])
