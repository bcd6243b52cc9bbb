"""The functions that give Snakemake's rules their inputs, parameters, threads and resources."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from snakemake.io import ancient

from edgeproof.jobs.tokenizer_spec import CorpusFields
from edgeproof.pipeline.job import Job
from edgeproof.pipeline.plan import Plan
from edgeproof.pipeline.prepare import THIS_RUN
from edgeproof.pipeline.workflow import fail
from edgeproof.system.files import Json, content_key
from edgeproof.system.locks import THIS_MACHINE
from edgeproof.system.machine import usable_cores

# Every job takes one slot, and one that needs this machine to itself takes them all. Unlike `threads`, no flag of
# Snakemake's scales this down.
HOST_SLOTS = 10_000
FromWildcards = Callable[[Any], Any]


def _option_words(name: str, value: object) -> Iterator[str]:
    """`--name=value` is one word, so a value may be empty or start with a dash."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        yield f"--{flag}" if value else f"--no-{flag}"
    elif isinstance(value, tuple):  # An option that is repeated.
        yield from (f"--{flag}={each}" for each in value)
    elif isinstance(value, list):
        yield f"--{flag}={','.join(map(str, value))}"
    elif value is not None:
        yield f"--{flag}={value}"


def command_options(job: Job) -> Json:
    """The job's options as its command names them."""
    options = job.spec.options()
    if isinstance(job.spec, CorpusFields):
        variables = options.pop("variables", {})
        options["variable"] = tuple(f"{name}={json.dumps(value)}" for name, value in variables.items())
    return options


class RuleFunctions:
    """Each rule has one wildcard, `name`, by which these functions find the job in the plan."""

    def __init__(self, plan: Plan, workflow: Any) -> None:
        self._plan, self._workflow = plan, workflow

    def _forces_several_jobs(self) -> bool:
        dag = self._workflow.dag
        return bool(dag.forcerules) or len(dag.forcefiles) > 1

    def _job(self, wildcards: Any) -> Job:
        if wildcards.name not in self._plan.jobs_by_name:
            fail(
                f"{wildcards.name} is not an output of the current params.yaml. `edgeproof run --summary` lists those."
            )
        return self._plan.jobs_by_name[wildcards.name]

    def made(self, *inputs: str) -> FromWildcards:
        """The outputs of other jobs among these inputs of the job. The user's own files are in its key instead.

        They are `ancient` because file times mean nothing here: a changed input changes the output's name.
        """

        def files(wildcards: Any) -> list[str]:
            job = self._job(wildcards)
            paths = [each.name for name in inputs for each in job.inputs[name] if each.is_made]
            # Snakemake skips even a forced job if one of its inputs is being made again, and all are ancient.
            may_have_to_run = job.output in self._plan.again or self._forces_several_jobs()
            return paths if may_have_to_run else list(map(ancient, paths))

        return files

    def rerun_trigger(self) -> FromWildcards:
        """An input that is newer than the output, for a job that must run though its output exists."""
        return lambda wildcards: [THIS_RUN] if self._job(wildcards).output in self._plan.again else []

    def argument(self, name: str) -> FromWildcards:
        return lambda wildcards: command_options(self._job(wildcards)).get(name, [])

    def options(self, *, besides: str = "") -> FromWildcards:
        """All the job's options that differ from their defaults, besides those that the rule spells out."""

        def words(wildcards: Any) -> list[str]:
            options = command_options(self._job(wildcards))
            others = (name for name in options if name not in besides.split())
            return [word for name in others for word in _option_words(name, options[name])]

        return words

    def timing_threads(self) -> FromWildcards:
        """A timing on a phone or a board leaves this machine nearly idle."""
        return lambda wildcards: usable_cores() if self._job(wildcards).occupies == THIS_MACHINE else 1

    def other_targets(self) -> dict[str, str]:
        """The address of each target but this machine, by the name of the resource that stands for it."""
        addresses = {job.occupies or THIS_MACHINE for job in self._plan.jobs.values()} - {THIS_MACHINE}
        return {f"target_{content_key(address)}": address for address in sorted(addresses)}

    def timing_resources(self) -> dict[str, FromWildcards]:
        """A timing has its target to itself."""

        def amount(address: str, on_it: int, elsewhere: int) -> FromWildcards:
            return lambda wildcards: on_it if self._job(wildcards).occupies == address else elsewhere

        targets = {resource: amount(address, 1, 0) for resource, address in self.other_targets().items()}
        return {"host_slots": amount(THIS_MACHINE, HOST_SLOTS, 1)} | targets
