"""A study's results, arranged for reading."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from edgeproof.files import Record
from edgeproof.labels import labeller

# Paul Tol's colour-blind-safe "muted" scheme. Past its end, the marker tells configurations apart.
COLOURS = ("#332288", "#CC6677", "#117733", "#DDAA33", "#44AA99", "#AA4499", "#66AACC", "#882255", "#999933")
MARKERS = "osD^vPX"


class Style(NamedTuple):
    label: str
    colour: str
    marker: str


@dataclass
class Tokenizer:
    """All that is known about one check."""

    name: str
    accept: list[str]
    results: dict[str, Record] = field(default_factory=dict)

    @property
    def findings(self) -> list[Record]:
        return list(self.results.get("hunt", {}).get("findings", []))

    @property
    def mismatches(self) -> int:
        check = self.results.get("check")
        return int(check["total"] - check["identical"]) if check else 0

    @property
    def causes(self) -> dict[str, str]:
        """What differs, by the id under which it can be accepted."""
        causes = {finding["id"]: finding["cause"] for finding in self.findings}
        if self.mismatches and not any(finding["task"] != "decode" for finding in self.findings):
            causes["unexplained-mismatches"] = (
                f"{self.mismatches} reference cases differ, and no hunt explains them"
            )
        for item in self.results.get("audit", {}).get("items", []):
            if item["status"] == "different":
                causes[f"audit-{item['item'].replace(' ', '-')}"] = f"the file differs in its {item['item']}"
        return causes

    @property
    def new_causes(self) -> list[str]:
        return [cause for cause in self.causes if cause not in self.accept]

    @property
    def status(self) -> str:
        return "differs" if self.new_causes else "accepted" if self.causes else "identical"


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


class Study:
    def __init__(self, record: Record) -> None:
        self.record = record
        by_kind = defaultdict(list)
        for result in record["results"]:
            by_kind[result["kind"]].append(result)
        self.imports: list[Record] = by_kind["import"]
        self.tokenizers = self._tokenizers(
            [r for r in record["results"] if r["kind"] in ("check", "hunt", "audit")]
        )
        self.subjects = self._subjects(by_kind["bench"] + by_kind["recommend"])
        self.label = labeller(cell for result in by_kind["bench"] for cell in result["cells"])
        self._styles: dict[str, Style] = {}
        for result in by_kind["bench"]:
            for cell in measured(result):
                self.style(cell)

    def _tokenizers(self, results: list[Record]) -> list[Tokenizer]:
        found: dict[str, Tokenizer] = {}
        for result in results:
            name, copy = result["check"], 1
            while name in found and result["kind"] in found[name].results:  # Merged studies can share a name.
                copy += 1
                name = f"{result['check']} ({copy})"
            accept = self.record["accept"].get(result["check"], [])
            found.setdefault(name, Tokenizer(name, accept)).results[result["kind"]] = result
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
