"""The coverage of an audit. What differs is among the tokenizer's causes."""

from collections.abc import Iterator

from edgeproof.results.audit import AuditResult
from edgeproof.results.record import Outcome
from edgeproof.verdicts.items.item import Item


def audit_items(suite: str, audit: AuditResult) -> Iterator[Item]:
    compared = [item.item for item in audit.items if item.status != "not compared"]
    is_enough = audit.identical or any(item.status == "different" for item in audit.items)
    outcome: Outcome = "pass" if is_enough else "unchecked"
    message = f"compared its {', '.join(compared)}"
    yield Item(suite, "audit coverage", outcome, message, asked=len(audit.items), checked=len(compared))
    for item in audit.items:
        if item.status == "not compared":
            yield Item(suite, f"audit of the {item.item}", "unchecked", item.reason)
