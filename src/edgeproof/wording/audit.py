"""Sentences about the result of `audit`."""

from edgeproof.results.audit import AuditItem, AuditResult
from edgeproof.system.text import escape


def audit_conclusion(audit: AuditResult) -> str:
    if any(item.status == "different" for item in audit.items):
        return "The file differs from the original."
    left_out = ", ".join(item.item for item in audit.items if item.status == "not compared")
    if not audit.identical:
        return f"No difference was found, but the audit is incomplete; not compared: {left_out}."
    conclusion = "The file matches the original, so any mismatch in ids comes from the algorithm."
    return f"{conclusion} Not compared: {left_out}." if left_out else conclusion


def audit_detail(item: AuditItem) -> str:
    if item.status != "different":
        return item.reason
    examples = []
    for example in item.examples[:3]:
        where = "" if example.at is None else f"{example.at}: "
        examples.append(f"{where}original {_value(example.expected)}, stored {_value(example.actual)}")
    return f"{item.count:,} of {item.compared:,}. " + "; ".join(examples)


def _value(value: object) -> str:
    if isinstance(value, str):
        return f'"{escape(value, 40)}"'
    return "none" if value is None else str(value)
