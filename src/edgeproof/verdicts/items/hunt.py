"""The coverage of a hunt. What it found is among the tokenizer's causes."""

from collections.abc import Iterator

from edgeproof.results.conformance import HuntResult
from edgeproof.results.record import Outcome
from edgeproof.verdicts.items.item import Item
from edgeproof.wording import plural


def hunt_items(suite: str, hunt: HuntResult) -> Iterator[Item]:
    outcome: Outcome = "pass" if hunt.cases else "fail"
    yield Item(suite, "hunt coverage", outcome, f"tried {plural(hunt.cases, 'input')}", checked=hunt.cases)
