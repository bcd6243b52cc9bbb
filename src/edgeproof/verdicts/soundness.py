"""Whether a judged benchmark passes, and whether a judged recommendation can be shipped."""

from edgeproof.results.bench import BenchResult, MeasuredCell, RecommendResult, Run
from edgeproof.verdicts import placement
from edgeproof.verdicts.quality import SANITY_UNTESTED, SWITCHED_OFF
from edgeproof.verdicts.upgrade import upgrade_faults
from edgeproof.wording.labels import Labeller


def quality_fault(cell: MeasuredCell) -> str | None:
    """Why a cell's output is not known to be right, unless the user has switched scoring off."""
    quality = cell.quality
    if quality.verdict == "pass":
        return None if quality.sanity else SANITY_UNTESTED
    return None if quality.reason == SWITCHED_OFF else quality.reason or "not scored"


def faults(run: Run) -> list[str]:
    """Why a benchmark or an upgrade fails. An absent device is not a fault, as long as something else was measured."""
    label = Labeller(run.cells)
    found = [f"{label(cell)} failed: {cell.reason}" for cell in run.unmeasured if cell.status == "failed"]
    for cell in run.measured:
        if fault := quality_fault(cell):
            what = "fails quality" if cell.quality.verdict == "fail" else "has no proof of quality"
            found.append(f"{label(cell)} {what}: {fault}")
    if not found and not any(map(placement.ran_as_asked, run.measured)):
        reasons = [cell.reason or "it ran mostly on the CPU" for cell in run.cells] or ["it has no cells"]
        found = [f"nothing was measured: {reason}" for reason in reasons]
    if isinstance(run, BenchResult) and run.upgrade:
        found += upgrade_faults(run)
    return list(dict.fromkeys(found))


def advice_status(advice: RecommendResult) -> str:
    winner = advice.winner
    if not winner:
        return "nothing to ship"
    is_proven = winner.quality.verdict == "pass" and not quality_fault(winner)
    is_placed = placement.ran_as_asked(winner)
    return "ship" if advice.confirmed and is_proven and is_placed else "unconfirmed"
