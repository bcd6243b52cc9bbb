"""The items that only an upgrade has. They are parts of its benchmark's item."""

from collections.abc import Iterator

from edgeproof.results.bench import BenchResult
from edgeproof.results.record import Outcome
from edgeproof.verdicts.items.item import Item, Severity
from edgeproof.verdicts.quality import SWITCHED_OFF
from edgeproof.verdicts.upgrade import lost_cells, speed_faults, speeds


def upgrade_items(suite: str, result: BenchResult) -> Iterator[Item]:
    upgrade = result.upgrade
    assert upgrade

    def items(question: str, faults: list[str], severity: Severity) -> Iterator[Item]:
        """One for each fault, or else a pass. `compare` needs the pass to see that OLD asked the question."""
        name = f"{result.benchmark}, {question}"
        for number, fault in enumerate(faults or [""]):
            outcome: Outcome = "fail" if fault else "pass"
            yield Item(
                suite,
                name,
                outcome,
                fault,
                topic="upgrade",
                severity=severity,
                questions=[question],
                can_vanish=number > 0,
            )

    slower = [*speed_faults(result), *lost_cells(result)]
    if not any(speeds(result)):
        slower.append("no speed could be compared between the two sides")
    yield from items("speed", slower, Severity.SLOWER)

    if upgrade.obstacle == SWITCHED_OFF:
        return  # Its cells are unchecked for that reason.
    if upgrade.obstacle:
        yield from items(
            "quality", [f"quality could not be compared: {upgrade.obstacle}"], Severity.NO_EVIDENCE
        )
    else:
        ratio = upgrade.perplexity_ratio or 1
        fell = f"quality fell: perplexity is {ratio:.4g}× the old, on {upgrade.tokens:,} tokens"
        yield from items(
            "quality", [fell] if ratio > 1 + upgrade.quality_threshold else [], Severity.WRONG_OUTPUT
        )
