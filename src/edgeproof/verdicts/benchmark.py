"""Holding a measured run against limits. It can be done again with other limits, and measures nothing."""

import math
from collections.abc import Iterator
from statistics import fmean, median

from edgeproof.config.schema import Method, Quality
from edgeproof.system.files import Record
from edgeproof.verdicts import intervals, placement
from edgeproof.verdicts.quality import SANITY_UNTESTED, SWITCHED_OFF, judge_quality
from edgeproof.wording.labels import labeller

DRIFT = 0.1
BUSY_CORES = 0.3


def _cell_warnings(cell: Record, cores: int) -> Iterator[str]:
    if (threads := max(cell["threads"], cell["prefill_threads"])) > cores:
        yield f"{threads} threads share {cores} cores here, so those cells say nothing about a machine with more."
    where = f"{cell['mode']} on {cell['device']}"
    if cell["device"] == placement.LOOPBACK:
        yield "rpc-loopback is the CPU behind a socket. It checks the mechanism and says nothing about HTP's speed."
    if not placement.ran_as_asked(cell):
        share = cell["placement"]["matmuls_share"] or 0
        yield f"{where} ran mostly on the CPU ({share:.0%} of the work on the device) and does not count for it."
    elif cell["mode"] != "cpu" and cell["placement"]["flash_attention_share"] == 0:
        yield f"{where} with {cell['kv']} KV ran flash attention on the CPU."
    if cell["quality"]["verdict"] == "fail":
        yield f"{where} with {cell['weights']} weights and {cell['kv']} KV fails quality: {cell['quality']['reason']}."
    if cell["quality"].get("real_text") is False:
        yield "The text was too short for this depth, or the model has no tokenizer: quality used random tokens."


def _run_warnings(run: Record, precision: float) -> Iterator[str]:
    drifts = [0.0]
    for cell in (cell for cell in run["cells"] if cell["status"] == "ok"):
        logs = [intervals.log_rate(1, replicate["seconds"]) for replicate in cell["replicates"]]
        drifts.append(math.expm1(fmean(logs[-len(logs) // 2 :]) - fmean(logs[: len(logs) // 2])))
    if abs(drift := max(drifts, key=abs)) > DRIFT:
        yield f"Speed drifted by up to {drift:+.0%} during the run. Trust the ratios more than the rates."
    seen = [conditions for group in run["groups"].values() for conditions in group["conditions"]]
    if (busy := median([conditions["busy_cores"] or 0 for conditions in seen] or [0])) > BUSY_CORES:
        yield f"Other programs kept {busy:.1f} cores busy. Close them and measure again."
    if any(conditions["hot"] for conditions in seen):
        yield "The target did not cool to its temperature limit in time, so some rounds ran hot."
    if any(conditions["waves"] > 1 for conditions in seen):
        yield "The configurations did not all fit in the memory budget, so they took turns; intervals are wider."
    if short := sum(group["stopped"] == "time" for group in run["groups"].values()):
        yield (
            f"Time ran out before ±{precision:.0%} was reached in {short} of "
            f"{len(run['groups'])} groups. Allow more seconds for narrower intervals."
        )


def judge_run(run: Record, method: Method, cores: int) -> Record:
    """`run` has cells whose quality is judged, comparisons and groups."""
    cells = {cell["id"]: cell for cell in run["cells"]}
    comparisons = [
        comparison
        | {
            "verdict": intervals.verdict(
                comparison["verdict_low"], comparison["verdict_high"], method.margin
            ),
            "placed_as_asked": all(placement.ran_as_asked(cells[comparison[side]]) for side in "ab"),
        }
        for comparison in run["comparisons"]
    ]
    warnings = [
        text for cell in cells.values() if cell["status"] == "ok" for text in _cell_warnings(cell, cores)
    ]
    warnings += _run_warnings(run, method.precision)
    return run | {"comparisons": comparisons, "warnings": list(dict.fromkeys(warnings))}


def judge_benchmark(result: Record, method: Method, limits: Quality) -> Record:
    def judged(cell: Record) -> Record:
        if "quality" not in cell:
            return cell
        weights = result["models"][cell["weights"]].get("score")
        return cell | {"quality": judge_quality(cell["quality"], limits, weights)}

    settings = result["settings"] | {"margin": method.margin, "quality": limits.model_dump()}
    result = result | {"cells": list(map(judged, result["cells"])), "settings": settings}
    return judge_run(result, method, result["machine"]["cores"])


def quality_fault(cell: Record) -> str | None:
    """Why a measured cell's output is not known to be right, unless the user has switched scoring off."""
    quality = cell["quality"]
    if quality["verdict"] == "pass":
        return None if quality.get("sanity") else SANITY_UNTESTED
    return None if quality["reason"] == SWITCHED_OFF else str(quality["reason"])


def faults(result: Record) -> list[str]:
    """Why a benchmark is no success. A device that is absent is no fault, as long as something was measured."""
    label = labeller(result["cells"])
    found = []
    for cell in result["cells"]:
        if cell["status"] == "failed":
            found.append(f"{label(cell)} failed: {cell['reason']}")
        elif cell["status"] == "ok" and (fault := quality_fault(cell)):
            what = "fails quality" if cell["quality"]["verdict"] == "fail" else "has no proof of quality"
            found.append(f"{label(cell)} {what}: {fault}")
    if not found and not any(
        cell["status"] == "ok" and placement.ran_as_asked(cell) for cell in result["cells"]
    ):
        reasons = (cell["reason"] or "it ran mostly on the CPU" for cell in result["cells"])
        found = [f"nothing was measured: {reason}" for reason in reasons]
    return list(dict.fromkeys(found))


def advice_status(advice: Record) -> str:
    winner = advice["winner"]
    if not winner:
        return "nothing to ship"
    is_proven = winner["quality"]["verdict"] == "pass" and not quality_fault(winner)
    is_placed = placement.ran_as_asked(winner | {"placement": placement.rejudged(winner)})
    return "ship" if advice["confirmed"] and is_proven and is_placed else "unconfirmed"
