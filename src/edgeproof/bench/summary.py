"""A finished Measurement as a result: its cells and their comparisons."""

from statistics import geometric_mean

from edgeproof.bench.measure import Measurement
from edgeproof.bench.plan import Cell
from edgeproof.system.files import Record
from edgeproof.verdicts import intervals, placement


def _typical(replicates: list[Record], name: str) -> float:
    values = [value for replicate in replicates for value in replicate[name]]
    return geometric_mean(values) if all(values) else 0.0


def _cell_record(measurement: Measurement, cell: Cell) -> Record:
    outcome = {key: value for key, value in measurement.outcomes[cell.id].items() if key != "estimated_bytes"}
    record = {"id": cell.id, **cell.configuration.record(), **cell.work._asdict(), "twin": cell.twin}
    record |= {"tokens_per_s": None, "placement": placement.judge(None), **outcome}
    record["placement"] = placement.rejudged(record)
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


def summarize(measurement: Measurement) -> Record:
    pairings = measurement.pairings(measurement.cells)
    comparisons = [
        {"kind": kind, "a": a.id, "b": b.id, **a.work._asdict()}
        | intervals.judge(measurement.log_ratios(a, b), measurement.method.margin, len(pairings))
        for kind, a, b in pairings
    ]
    return {
        "cells": [_cell_record(measurement, cell) for cell in measurement.cells],
        "comparisons": comparisons,
        "groups": measurement.groups,
    }
