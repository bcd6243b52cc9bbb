"""Finding each cell's counterpart in an earlier study, across changed builds, model files and names."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from edgeproof.results.bench import AnyCell, BenchResult
from edgeproof.verdicts.study import Study, Subject
from edgeproof.wording.labels import work_label

# What may differ between counterparts, the least telling first.
_LOOSE = ("build", "benchmark", "target", "weights", "model")


@dataclass(eq=False)
class Located:
    name: str
    subject: Subject
    result: BenchResult
    cell: AnyCell

    def coordinates(self, ignored: Sequence[str]) -> tuple[object, ...]:
        facts = vars(self.cell.configuration) | {
            "benchmark": self.result.benchmark,
            "target": self.result.target,
            "model": self.result.model,
            "machine": self.result.machine.id,
        }
        return (
            self.cell.work,
            self.cell.twin,
            *(value for key, value in facts.items() if key not in ignored),
        )


def located_cells(study: Study) -> list[Located]:
    return [
        Located(
            f"{subject.model}, {result.benchmark}: {study.label(cell)}; {work_label(cell.work)}",
            subject,
            result,
            cell,
        )
        for subject in study.subjects
        for result in subject.benchmarks
        for cell in result.cells
    ]


def _alike(cells: Sequence[Located], ignored: Sequence[str]) -> dict[tuple[object, ...], list[Located]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.coordinates(ignored)].append(cell)
    return groups


def match(old: Sequence[Located], new: Sequence[Located]) -> dict[Located, Located]:
    """Each new cell's old one. Ever more is ignored, the machine last.

    Cells that then look alike are paired in order if there are as many on each side, and otherwise not at all.
    """
    subsets = [subset for size in range(len(_LOOSE) + 1) for subset in combinations(_LOOSE, size)]
    matched: dict[Located, Located] = {}
    for ignored in [*subsets, *((*subset, "machine") for subset in subsets)]:
        taken = set(matched.values())
        earlier = _alike([cell for cell in old if cell not in taken], ignored)
        for key, later in _alike([cell for cell in new if cell not in matched], ignored).items():
            if len(later) == len(earlier[key]):
                matched |= zip(later, earlier[key], strict=True)
    return matched
