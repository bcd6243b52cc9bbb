"""From params.yaml to a Plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgeproof.bench.targets import kind_of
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
from edgeproof.results.study import MissingJob, StudyResult, pins_of
from edgeproof.system.files import content_key


@contextmanager
def _entry(section: str, name: str) -> Iterator[None]:
    try:
        yield
    except EdgeproofError as error:
        raise EdgeproofError(f"params.yaml: {section}.{name}: {error}") from None


def settings_key(folder: Path) -> str:
    """A key for what the study's files say, however they are laid out or commented."""
    files = (folder / PARAMS, folder / ACCEPTED)
    return content_key([read_yaml(file, 16) if file.exists() else None for file in files])


def _blank_study(params: schema.Params, unmet: list[MissingJob]) -> StudyResult:
    pinned = {name: pins_of(pins) for name, pins in load_accepted().checks.items() if name in params.checks}
    return StudyResult(
        title=params.title,
        claims=[
            schema.Claim(**claim.model_dump(exclude_none=True)) for claim in params.claims
        ],  # With their defaults.
        accept={name: check.accept for name, check in params.checks.items()},
        pinned=pinned,
        missing=unmet,
        results=[],
        settings_key=settings_key(Path()),
    )


def plan_study() -> Plan:
    """Of the study in the current folder."""
    params, plan = load_params(), Plan()
    models = ModelPlanner(plan, params.models)
    timings = TimingPlanner(plan, params, models)
    unmet: list[MissingJob] = []
    for name, target in params.targets.items():
        with _entry("targets", name):
            kind_of(target)
    for name in params.models:
        with _entry("models", name):
            models.by_weights(name)
    for name in params.checks:
        with _entry("checks", name):
            add_check(plan, name, params, models)
    if params.preflight:
        unmet += timings.add_preflights(params.preflight)
    for name in params.benchmarks:
        with _entry("benchmarks", name):
            unmet += timings.add_benchmark(name)
    for name in params.upgrades:
        with _entry("upgrades", name):
            timings.add_upgrade(name)
    if params.workload and (params.workload.search or not params.benchmarks):
        unmet += timings.add_searches(params.workload)
    elif params.workload:
        unmet += timings.add_recommendations(params.workload)
    for path in params.imports:
        plan.add(ImportStep(file=Input.local(path), shown_as=path), slug(Path(path).stem), {})
    plan.blank, plan.merge = _blank_study(params, unmet), params.merge
    return plan
