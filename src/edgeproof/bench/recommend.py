"""Racing the sound configurations on the workload. verdicts/choice.py decides who enters and who wins."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from edgeproof.bench.deployment import Deployment
from edgeproof.bench.measurements import Evidence, Measurements
from edgeproof.bench.plan import Cell, Pairing
from edgeproof.bench.runner import BudgetSpent
from edgeproof.bench.summary import summarize
from edgeproof.bench.timing import time_cells
from edgeproof.config.axes import Configuration
from edgeproof.config.schema import Workload
from edgeproof.results.bench import AnyCell, MeasuredCell, RecommendResult, Run
from edgeproof.verdicts.choice import Entrants, Standings, choose, screen

SELECTION_SHARE = 0.6


def _all_pairs(cells: Sequence[Cell]) -> list[Pairing]:
    return [("configuration", a, b) for a, b in combinations(cells, 2)]


def race(
    deployment: Deployment,
    workload: Workload,
    entrants: Mapping[Configuration, Evidence],
    seconds: float,
    journal: Path | None = None,
) -> Run | None:
    """A timing of the workload, with the context that the application will have.

    It is None if the deployment's deadline came before there was enough for an interval.
    """
    measurements = Measurements(
        deployment, [Cell(configuration, workload.work) for configuration in entrants], _all_pairs, journal
    )
    for cell in measurements.cells:
        measurements[cell].evidence = entrants[cell.configuration]
    with suppress(BudgetSpent):
        time_cells(
            deployment, measurements, workload.model_copy(update={"seconds": seconds}), workload.context
        )
    if any(len(measurements[cell].replicates) < 2 for cell in measurements.alive(measurements.cells)):
        return None
    return summarize(measurements, workload.margin)


def _evidence_of(known: MeasuredCell) -> Evidence:
    assert known.placement.buffers, "our own cells have them"
    return Evidence(
        graphs=known.placement.buffers,
        quality=known.quality,
        kv_bytes_per_token=known.kv_bytes_per_token,
        peak_bytes=known.peak_memory_bytes,
    )


def _race(
    deployment: Deployment, workload: Workload, entrants: Entrants, share: float, journal: Path | None
) -> Run:
    evidence = {configuration: _evidence_of(cell) for configuration, cell in entrants.items()}
    run = race(deployment, workload, evidence, workload.seconds * share, journal)
    assert run, "there is no deadline"
    return run


def recommend(
    deployment: Deployment, workload: Workload, cells: Sequence[AnyCell], journal: Path | None = None
) -> RecommendResult:
    """`cells` are the benchmarks' cells for this model and target: they give the candidates and their evidence."""
    entrants, _ = screen(cells)
    selection, confirmation = _race(deployment, workload, entrants, SELECTION_SHARE, journal), None
    if finalists := Standings(selection, entrants, workload, deployment.cores).finalists():
        fresh_journal = journal and journal.with_suffix(".confirm.json")
        final_entrants = {cell.configuration: cell for cell in finalists}
        confirmation = _race(deployment, workload, final_entrants, 1 - SELECTION_SHARE, fresh_journal)
        if fresh_journal:
            fresh_journal.unlink(missing_ok=True)
    races = RecommendResult(
        **deployment.provenance().fields(),
        workload=workload,
        environment=deployment.target.settings.environment,
        selection=selection,
        confirmation=confirmation,
    )
    advice = choose(races, workload, cells)
    assert advice, "these races were run for these very entrants"
    return advice
