"""The coverage of a check. What differs is among the tokenizer's causes."""

from collections.abc import Iterator

from edgeproof.results.conformance import CheckResult
from edgeproof.verdicts.items.item import Item
from edgeproof.verdicts.items.measures import AmountOfEvidence
from edgeproof.wording import plural


def check_items(suite: str, check: CheckResult) -> Iterator[Item]:
    yield Item(
        suite,
        "check coverage",
        "pass",
        f"compared {plural(check.total, 'reference case')}",
        asked=check.total,
        checked=check.total,
        measures={"cases": AmountOfEvidence(check.total, "reference cases")},
    )
