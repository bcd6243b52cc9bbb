"""What the Snakefile and dvc.yaml ask of the package."""

import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from edgeproof.config.load import load_params
from edgeproof.errors import EdgeproofError
from edgeproof.files import content_key, remove, write_json
from edgeproof.locks import try_lock
from edgeproof.pipeline.collect import report_inputs_key
from edgeproof.pipeline.jobs import RULES, WORK, Job, Plan
from edgeproof.pipeline.planner import Planner

EDGEPROOF = shlex.join([sys.executable, "-m", "edgeproof"]).replace("{", "{{").replace("}", "}}")
# Every job takes one slot, and a timing of this machine takes them all. Unlike `threads`, no flag scales this down.
HOST_SLOTS = 10_000
# Removed before every run, so that asking for it makes Snakemake render.
RENDERED = f"{WORK}/rendered"
STAGES = ("models", "conformance", "bench")


def lock_study() -> None:
    """Held until this process ends, however it ends."""
    WORK.mkdir(parents=True, exist_ok=True)
    if not try_lock(WORK / "lock")[1]:
        raise EdgeproofError("Another edgeproof run is using this folder. Wait for it to finish, or stop it.")


def make_plan() -> Plan:
    params = load_params()
    lock_study()
    plan = Planner(params).plan()
    plan.save()
    for leftover in [Path(RENDERED), *Path("data").rglob(".*.partial"), *Path("reports").glob(".*.partial")]:
        remove(leftover)
    return plan


def leave(status: int) -> NoReturn:
    """Snakemake would turn an exception into a traceback and status 1, which here means a mismatch."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def open_plan(is_main_process: bool) -> Plan:
    """A cluster job reads the plan that the main process made: its own machine would give other keys."""
    try:
        return make_plan() if is_main_process else Plan.load()
    except (EdgeproofError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        leave(2)


def write_stage_keys() -> None:
    """One small file for each DVC stage, which changes exactly when that stage has something to do."""
    plan = make_plan()
    for stage in STAGES:
        write_json(Path("data/plan", f"{stage}.json"), plan.outputs_of(stage))
    write_json(Path("data/plan/report.json"), report_inputs_key(plan))
    for folder, _ in RULES.values():
        Path(folder).mkdir(parents=True, exist_ok=True)


def pattern(rule: str) -> str:
    return f"{RULES[rule][0]}/{{name}}"


def _job(plan: Plan, rule: str, wildcards: Any) -> Job:
    return plan.job(pattern(rule).format(name=wildcards.name))


def inputs(plan: Plan, rule: str) -> Callable[[Any], list[str]]:
    """A finished output has no inputs: its name proves it current, whatever their times or fate."""

    def of(wildcards: Any) -> list[str]:
        job = _job(plan, rule, wildcards)
        return [] if Path(job.output).exists() else job.inputs

    return of


def phones(plan: Plan) -> list[str]:
    return sorted({name for job in plan.jobs.values() if (name := _phone(job))})


def _phone(job: Job) -> str | None:
    target = job.spec.get("target", {})
    return f"phone_{content_key(target['serial'])}" if target.get("kind") == "adb" else None


def timing_resources(plan: Plan, rule: str) -> dict[str, Callable[[Any], int]]:
    def needs(resource: str) -> Callable[[Any], int]:
        return lambda wildcards: int(_phone(_job(plan, rule, wildcards)) == resource)

    slots = {"host_slots": lambda wildcards: 1 if _phone(_job(plan, rule, wildcards)) else HOST_SLOTS}
    return slots | {phone: needs(phone) for phone in phones(plan)}
