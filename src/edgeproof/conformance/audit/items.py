"""Making an audit's items."""

from collections.abc import Mapping, Sequence
from typing import Any

from edgeproof.results.audit import AuditExample, AuditItem
from edgeproof.system.files import content_key

SHOWN = 10
Difference = tuple[Any, Any, Any]  # Where it is, the original's value, and the stored value.


def item(name: str, differences: Sequence[Difference], compared: int = 1) -> AuditItem:
    return AuditItem(
        item=name,
        status="different" if differences else "identical",
        compared=compared,
        count=len(differences),
        examples=[
            AuditExample(at=at, expected=expected, actual=actual)
            for at, expected, actual in differences[:SHOWN]
        ],
        digest=content_key(differences),
    )


def item_of_pairs(name: str, pairs: Mapping[Any, tuple[Any, Any]]) -> AuditItem:
    """Each pair is the original's value and the stored one."""
    return item(name, [(at, *pair) for at, pair in pairs.items() if pair[0] != pair[1]], len(pairs))


def not_compared(name: str, why: str) -> AuditItem:
    return item(name, [], 0).replace(status="not compared", reason=why)


def out_of_scope(name: str, why: str) -> AuditItem:
    return not_compared(name, why).replace(in_scope=False)
