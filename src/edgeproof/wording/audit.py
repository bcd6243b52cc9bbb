"""Sentences about the result of `audit`."""

from collections.abc import Iterable

from edgeproof.results.audit import AuditItem, AuditResult
from edgeproof.system.text import escape, printable


def _names(items: Iterable[AuditItem]) -> str:
    return ", ".join(item.item for item in items)


def not_compared(audit: AuditResult) -> list[str]:
    """Earlier releases did not list the header and the weights, and compared them no more than this one does."""
    listed = (item.item for item in audit.items if item.status == "not compared")
    return list(dict.fromkeys([*listed, "header", "weights"]))


def audit_conclusion(audit: AuditResult) -> str:
    same = _names(item for item in audit.items if item.status == "identical")
    if different := _names(item for item in audit.items if item.status == "different"):
        found = f"The file's tokenizer differs from the original in: {different}."
    elif audit.identical:
        found = f"The tokenizer matches the original in: {same}."
    else:
        found = "The audit is incomplete." + (f" It found no difference in: {same}." if same else "")
    return f"{found} Not compared: {', '.join(not_compared(audit))}."


def audit_detail(item: AuditItem) -> str:
    if item.status != "different":
        return printable(item.reason)
    examples = []
    for example in item.examples[:3]:
        where = "" if example.at is None else f"{printable(example.at)[:100]}: "
        examples.append(f"{where}original {_value(example.expected)}, stored {_value(example.actual)}")
    return f"{item.count:,} of {item.compared:,}. " + "; ".join(examples)


def _value(value: object) -> str:
    if isinstance(value, str):
        return f'"{escape(value, 70)}"'
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value is None else str(value)
