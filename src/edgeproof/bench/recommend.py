"""Racing the sound configurations on the workload. choice.py decides who enters and who wins."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from edgeproof.bench.choice import Entrants, Standings, choose, screen
from edgeproof.bench.measure import Measurement
from edgeproof.bench.plan import Cell, Configuration, Pairing, Work
from edgeproof.bench.rig import Rig
from edgeproof.bench.summary import summarize
from edgeproof.config.schema import Workload
from edgeproof.system.files import Record

SELECTION_SHARE = 0.6
_EVIDENCE = ("placement", "quality", "kv_bytes_per_token")


def _all_pairs(cells: Sequence[Cell]) -> list[Pairing]:
    return [("configuration", a, b) for a, b in combinations(cells, 2)]


def _race(rig: Rig, workload: Workload, entrants: Entrants, share: float, journal: Path | None) -> Record:
    """A timing of the workload, with the context that the application will have."""
    work = Work("request", 0, workload.prompt_tokens, workload.output_tokens)
    cells = [Cell(configuration, work) for configuration in entrants]
    method = workload.model_copy(update={"seconds": workload.seconds * share})
    measurement = Measurement(rig, cells, _all_pairs, method, journal, max(workload.context, work.context))
    for cell in cells:
        known = entrants[cell.configuration]
        measurement.outcomes[cell.id] |= {key: known[key] for key in _EVIDENCE}
        measurement.outcomes[cell.id]["estimated_bytes"] = known["peak_memory_bytes"]
    measurement.time()
    return summarize(measurement)


def recommend(rig: Rig, workload: Workload, cells: Sequence[Record], journal: Path | None = None) -> Record:
    """`cells` are the benchmarks' cells for this model and target: they give the candidates and their evidence."""
    entrants, _ = screen(cells)
    result: Record = rig.provenance() | {"environment": rig.target.settings.environment, "confirmation": None}
    result["selection"] = _race(rig, workload, entrants, SELECTION_SHARE, journal)
    if finalists := Standings(result["selection"], entrants, workload, rig.cores).finalists():
        fresh_journal = journal and journal.with_suffix(".confirm.json")
        final_entrants = {Configuration.of(cell): cell for cell in finalists}
        result["confirmation"] = _race(rig, workload, final_entrants, 1 - SELECTION_SHARE, fresh_journal)
        if fresh_journal:
            fresh_journal.unlink(missing_ok=True)
    advice = choose(result, workload, cells)
    assert advice, "these races were run for these very entrants"
    return advice
