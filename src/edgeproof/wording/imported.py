"""Labels and sentences about results that other tools measured."""

import math
from collections.abc import Iterable

from edgeproof.results.imported import ImportedCell, ImportResult
from edgeproof.wording import plural
from edgeproof.wording.labels import Labeller, place

LOWER_BOUND = (
    "A share of the weights is a lower bound, because buffer sizes include the embedding table, which always stays on "
    "the CPU. So a share under a half does not show that most of the work ran on the CPU."
)


def cell_label(cell: ImportedCell, label: Labeller) -> str:
    """A run that a GPU may have helped is never called just "CPU"."""
    if cell.may_have_run_on and cell.configuration.mode == "cpu":
        return label(cell).replace(place(cell.configuration), f"CPU or {cell.may_have_run_on}", 1)
    return label(cell)


def proven_percent(cell: ImportedCell) -> str:
    """Rounded down, since it is a lower bound."""
    return f"{math.floor(round(100 * (cell.placement.weights_share or 0), 6))}%"


def placement_label(cell: ImportedCell) -> str:
    verdict = cell.placement.verdict
    return f"{verdict}, at least {proven_percent(cell)}" if verdict in ("partial", "accelerated") else verdict


def coverage_sentence(result: ImportResult) -> str:
    rows = plural(result.rows_read + len(result.skipped), "row")
    return f"Of {rows}, {result.rows_read:,} read and {len(result.skipped):,} skipped."


def offload_sentence(cells: Iterable[ImportedCell]) -> str | None:
    """Why some cells that kept their weights with the CPU are not credited to it."""
    gpus = [cell.may_have_run_on for cell in cells if cell.may_have_run_on]
    if not gpus:
        return None
    return (
        f"The CPU is not credited with {plural(len(gpus), 'rate')}, because {' or '.join(dict.fromkeys(gpus))} can take "
        "large batches even with -ngl 0. To time the CPU alone, run again with -dev none."
    )
