"""A study's results, arranged for reading."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from edgeproof.results import CONFORMANCE_KINDS
from edgeproof.system.files import Record
from edgeproof.verdicts import placement
from edgeproof.verdicts.tokenizer import Tokenizer
from edgeproof.wording.labels import labeller

# Paul Tol's colour-blind-safe "muted" scheme. Past its end, the marker tells configurations apart.
COLOURS = ("#332288", "#CC6677", "#117733", "#DDAA33", "#44AA99", "#AA4499", "#66AACC", "#882255", "#999933")
MARKERS = "osD^vPX"


class Style(NamedTuple):
    label: str
    colour: str
    marker: str


@dataclass
class Subject:
    """One model on one machine. Nothing is ever compared across two of these."""

    model: str
    target: str
    machine: Record
    benchmarks: list[Record] = field(default_factory=list)
    recommendation: Record | None = None
    name: str = ""


def compared(result: Record) -> Iterator[tuple[Record, Record, Record]]:
    """Each comparison with its cells a and b."""
    cells = {cell["id"]: cell for cell in result["cells"]}
    return (
        (comparison, cells[comparison["a"]], cells[comparison["b"]]) for comparison in result["comparisons"]
    )


def reverse(comparison: Record) -> Record:
    """The same comparison, as a over b."""
    opposite = {"faster": "slower", "slower": "faster"}.get(comparison["verdict"], comparison["verdict"])
    swaps = {
        "ratio": "ratio",
        "low": "high",
        "high": "low",
        "verdict_low": "verdict_high",
        "verdict_high": "verdict_low",
    }
    return {key: 1 / comparison[other] for key, other in swaps.items()} | {"verdict": opposite}


def measured(result: Record) -> list[Record]:
    return [cell for cell in result["cells"] if cell["status"] == "ok"]


def job_name(job: Record) -> str:
    """For an entry of a study's `missing`."""
    return " ".join(
        str(job[key]) for key in ("kind", "check", "benchmark", "model", "target", "source") if key in job
    )


def _with_placement_rejudged(result: Record) -> Record:
    """An earlier result may have counted a device's host buffer as the device."""
    if result["kind"] != "bench":
        return result
    cells = {cell["id"]: cell | {"placement": placement.rejudged(cell)} for cell in result["cells"]}
    comparisons = [
        each | {"placed_as_asked": all(placement.ran_as_asked(cells[each[side]]) for side in "ab")}
        for each in result["comparisons"]
    ]
    return result | {"cells": list(cells.values()), "comparisons": comparisons}


class Study:
    def __init__(self, record: Record) -> None:
        self.record = record
        by_kind = defaultdict(list)
        for result in record["results"]:
            by_kind[result["kind"]].append(_with_placement_rejudged(result))
        self.imports: list[Record] = by_kind["import"]
        self.tokenizers = self._tokenizers()
        self.subjects = self._subjects(by_kind["bench"] + by_kind["recommend"])
        self.label = labeller(cell for result in by_kind["bench"] for cell in result["cells"])
        self._styles: dict[str, Style] = {}
        for result in by_kind["bench"]:
            for cell in measured(result):
                self.style(cell)

    def _tokenizers(self) -> list[Tokenizer]:
        found: dict[str, Tokenizer] = {}

        def named(name: str) -> Tokenizer:
            accept, pinned = self.record["accept"].get(name, []), self.record.get("pinned", {}).get(name, {})
            return found.setdefault(name, Tokenizer(name, accept, pinned))

        for result in (result for result in self.record["results"] if result["kind"] in CONFORMANCE_KINDS):
            name, copy = result["check"], 1
            while result["kind"] in named(name).results:  # Earlier reports did not rename on merging.
                copy += 1
                name = f"{result['check']} ({copy})"
            named(name).results[result["kind"]] = result
        for job in (job for job in self.record["missing"] if "check" in job):
            named(job["check"]).missing.append(job["kind"])
        return list(found.values())

    @staticmethod
    def _subjects(results: list[Record]) -> list[Subject]:
        found: dict[tuple[str, str, str], Subject] = {}
        for result in results:
            key = (result["model"], result["target"], result["machine"]["id"])
            subject = found.setdefault(key, Subject(result["model"], result["target"], result["machine"]))
            if result["kind"] == "bench":
                subject.benchmarks.append(result)
            else:
                subject.recommendation = result
        places = {
            (subject.target, subject.machine["id"]): subject.machine["name"] for subject in found.values()
        }
        for subject in found.values():
            is_ambiguous = list(places.values()).count(subject.machine["name"]) > 1
            suffix = f" ({subject.target}, {subject.machine['id'][:6]})" if is_ambiguous else ""
            subject.name = f"{subject.model} on {subject.machine['name']}{suffix}"
        return list(found.values())

    def style(self, cell: Record) -> Style:
        """A configuration keeps its colour throughout the report."""
        label, count = self.label(cell | {"twin": False}), len(self._styles)
        return self._styles.setdefault(
            label, Style(label, COLOURS[count % len(COLOURS)], MARKERS[count % len(MARKERS)])
        )
