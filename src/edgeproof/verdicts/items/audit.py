"""The coverage of an audit. What differs is among the tokenizer's causes."""

from collections.abc import Iterator

from edgeproof.results.audit import AuditResult
from edgeproof.results.record import Outcome
from edgeproof.verdicts.audit import gaps, has_compared_the_vocabulary
from edgeproof.verdicts.items.item import Item
from edgeproof.wording.audit import not_compared


def _coverage(audit: AuditResult) -> Outcome:
    if not has_compared_the_vocabulary(audit):
        return "fail"
    return "unchecked" if gaps(audit) else "pass"


def audit_items(suite: str, audit: AuditResult) -> Iterator[Item]:
    """A part that no audit compares is named, but is no item: nobody could get it past `gate --strict`."""
    asked = [item for item in audit.items if item.in_scope]
    compared = [item.item for item in asked if item.status != "not compared"]
    message = f"compared: {', '.join(compared) or 'nothing'}; not compared: {', '.join(not_compared(audit))}"
    yield Item(suite, "audit coverage", _coverage(audit), message, asked=len(asked), checked=len(compared))
    for item in asked:
        if item.status == "not compared":
            yield Item(suite, f"audit of the {item.item}", "unchecked", item.reason)
