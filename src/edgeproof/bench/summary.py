"""A finished Measurement as a result: cells, comparisons and warnings in plain words."""

import math
from collections.abc import Iterator
from statistics import fmean, geometric_mean, median

from edgeproof.bench.measure import Measurement
from edgeproof.bench.plan import Cell
from edgeproof.files import Record
from edgeproof.verdicts import intervals, placement

DRIFT = 0.1
BUSY_CORES = 0.3


def _typical(replicates: list[Record], name: str) -> float:
    values = [value for replicate in replicates for value in replicate[name]]
    return geometric_mean(values) if all(values) else 0.0


def _cell_record(measurement: Measurement, cell: Cell) -> Record:
    outcome = {key: value for key, value in measurement.outcomes[cell.id].items() if key != "estimated_bytes"}
    record = {"id": cell.id, **cell.configuration.record(), **cell.work._asdict(), "twin": cell.twin}
    record |= {"tokens_per_s": None, "placement": placement.judge(None), **outcome}
    if outcome["status"] != "ok":
        return record
    replicates = outcome["replicates"]
    record["tokens_per_s"], record["low"], record["high"] = intervals.interval(measurement.log_rates(cell))
    record["peak_memory_bytes"] = max(replicate["peak_bytes"] for replicate in replicates)
    if cell.work.phase != "decode" and cell.configuration.mode == "split":
        record["handoff"] = {
            "bytes": replicates[0]["handoff_bytes"][0],
            "seconds": _typical(replicates, "handoff_s"),
        }
    if cell.work.phase == "prefill":
        record["time_to_first_token_s"] = _typical(replicates, "seconds")
    if cell.work.phase == "request":
        record["time_to_first_token_s"] = _typical(replicates, "prefill_s")
        record["decode_s"] = _typical(replicates, "decode_s")
        record["latency_s"] = _typical(replicates, "seconds")
    return record


def _cell_warnings(cell: Record, cores: int) -> Iterator[str]:
    if (threads := max(cell["threads"], cell["prefill_threads"])) > cores:
        yield f"{threads} threads share {cores} cores here, so those cells say nothing about a machine with more."
    where = f"{cell['mode']} on {cell['device']}"
    if cell["device"] == placement.LOOPBACK:
        yield "rpc-loopback is the CPU behind a socket. It checks the mechanism and says nothing about HTP's speed."
    if not placement.ran_as_asked(cell):
        share = cell["placement"]["weights_share"] or 0
        yield f"{where} ran mostly on the CPU ({share:.0%} of the weights on the device) and does not count for it."
    elif cell["mode"] != "cpu" and cell["placement"]["flash_attention_share"] == 0:
        yield f"{where} with {cell['kv']} KV ran flash attention on the CPU."
    if cell["quality"]["verdict"] == "fail":
        yield f"{where} with {cell['kv']} KV fails quality: {cell['quality']['reason']}."
    if cell["quality"].get("real_text") is False:
        yield "The text was too short for this depth, or the model has no tokenizer: quality used random tokens."


def _run_warnings(measurement: Measurement) -> Iterator[str]:
    drifts = [0.0]
    for cell in measurement.alive(measurement.cells):
        logs = measurement.log_rates(cell)
        drifts.append(math.expm1(fmean(logs[-len(logs) // 2 :]) - fmean(logs[: len(logs) // 2])))
    if abs(drift := max(drifts, key=abs)) > DRIFT:
        yield f"Speed drifted by up to {drift:+.0%} during the run. Trust the ratios more than the rates."
    seen = [conditions for group in measurement.groups.values() for conditions in group["conditions"]]
    if (busy := median([conditions["busy_cores"] or 0 for conditions in seen] or [0])) > BUSY_CORES:
        yield f"Other programs kept {busy:.1f} cores busy. Close them and measure again."
    if any(conditions["hot"] for conditions in seen):
        yield "The target did not cool to its temperature limit in time, so some rounds ran hot."
    if any(conditions["waves"] > 1 for conditions in seen):
        yield "The configurations did not all fit in the memory budget, so they took turns; intervals are wider."
    if short := sum(group["stopped"] == "time" for group in measurement.groups.values()):
        yield (
            f"Time ran out before ±{measurement.method.precision:.0%} was reached in {short} of "
            f"{len(measurement.groups)} groups. Allow more seconds for narrower intervals."
        )


def summarize(measurement: Measurement) -> Record:
    cells = {cell: _cell_record(measurement, cell) for cell in measurement.cells}
    pairings = measurement.pairings(measurement.cells)
    comparisons = [
        {"kind": kind, "a": a.id, "b": b.id, **a.work._asdict()}
        | intervals.judge(measurement.log_ratios(a, b), measurement.method.margin, len(pairings))
        | {"placed_as_asked": placement.ran_as_asked(cells[a]) and placement.ran_as_asked(cells[b])}
        for kind, a, b in pairings
    ]
    measured = [cell for cell in cells.values() if cell["status"] == "ok"]
    warnings = [warning for cell in measured for warning in _cell_warnings(cell, measurement.rig.cores)]
    return {
        "cells": list(cells.values()),
        "comparisons": comparisons,
        "warnings": list(dict.fromkeys([*warnings, *_run_warnings(measurement)])),
        "groups": measurement.groups,
    }
