"""The coverage of an impact. What differs is among the tokenizer's causes."""

from collections.abc import Iterator

from edgeproof.results.impact import ImpactResult
from edgeproof.verdicts.items.item import Item
from edgeproof.verdicts.items.measures import AmountOfEvidence


def impact_items(suite: str, impact: ImpactResult) -> Iterator[Item]:
    yield Item(
        suite,
        "impact coverage",
        "pass",
        f"compared {impact.encodings:,} encodings of {impact.queries:,} queries",
        asked=impact.queries,
        checked=impact.queries,
        measures={"queries": AmountOfEvidence(impact.queries, "queries")},
    )
