"""From params.yaml to a Plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgeproof.config import schema
from edgeproof.config.accepted import ACCEPTED, load_accepted
from edgeproof.config.load import PARAMS, load_params, read_yaml
from edgeproof.errors import EdgeproofError
from edgeproof.pipeline.jobs import Plan, slug
from edgeproof.pipeline.plan_checks import add_check
from edgeproof.pipeline.plan_models import ModelPlanner
from edgeproof.pipeline.plan_timings import TimingPlanner
from edgeproof.pipeline.step import Input
from edgeproof.pipeline.steps.import_results import ImportStep
from edgeproof.system.files import Record, content_key

MAX_JOBS = 20_000


@contextmanager
def _entry(plan: Plan, section: str, name: str) -> Iterator[None]:
    try:
        yield
    except EdgeproofError as error:
        raise EdgeproofError(f"params.yaml: {section}.{name}: {error}") from None
    if len(plan.jobs) > MAX_JOBS:
        raise EdgeproofError(f"params.yaml makes more jobs than the limit of {MAX_JOBS:,}. Split the study.")


def settings_key(folder: Path) -> str:
    """A key for what the study's files say, however they are laid out or commented."""
    files = (folder / PARAMS, folder / ACCEPTED)
    return content_key([read_yaml(file, 16) if file.exists() else None for file in files])


def _report_settings(params: schema.Params, unmet: list[Record]) -> Record:
    pinned = load_accepted().checks
    return {
        "title": params.title,
        "claims": [claim.model_dump(exclude_none=True) for claim in params.claims],
        "accept": {name: check.accept for name, check in params.checks.items()},
        "pinned": {
            name: {
                id: {"characters": list(map(list, pin.characters)), "inputs": list(pin.inputs)}
                for id, pin in pins.items()
            }
            for name, pins in pinned.items()
            if name in params.checks
        },
        "missing": unmet,
        "merge": params.merge,
        "settings_key": settings_key(Path()),
    }


def plan_study() -> Plan:
    """Of the study in the current folder."""
    params, plan = load_params(), Plan()
    models = ModelPlanner(plan, params.models)
    timings = TimingPlanner(plan, params, models)
    unmet: list[Record] = []
    for name in params.models:
        with _entry(plan, "models", name):
            models.by_weights(name)
    for name in params.checks:
        with _entry(plan, "checks", name):
            add_check(plan, name, params, models)
    for name in params.benchmarks:
        with _entry(plan, "benchmarks", name):
            unmet += timings.add_benchmark(name)
    if params.workload:
        unmet += timings.add_recommendations(params.workload)
    for path in params.imports:
        plan.add(ImportStep(file=Input.local(path), shown_as=path), slug(Path(path).stem), {})
    plan.report = _report_settings(params, unmet)
    return plan
