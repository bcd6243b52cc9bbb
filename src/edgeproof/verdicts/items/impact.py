"""The coverage of an impact. What differs is among the tokenizer's causes."""

from collections.abc import Iterator

from edgeproof.results.impact import ImpactResult
from edgeproof.results.record import Outcome
from edgeproof.verdicts.items.item import Item
from edgeproof.verdicts.items.measures import AmountOfEvidence


def impact_items(suite: str, impact: ImpactResult) -> Iterator[Item]:
    outcome: Outcome = "pass"
    message = f"compared {impact.encodings:,} encodings of {impact.queries:,} queries"
    if impact.lacks_extents:
        outcome, message = (
            "unchecked",
            f"{message}, but an earlier release did not record what its causes hit",
        )
    yield Item(
        suite,
        "impact coverage",
        outcome,
        message,
        asked=impact.queries,
        checked=impact.queries,
        measures={"queries": AmountOfEvidence(impact.queries, "queries")},
    )
