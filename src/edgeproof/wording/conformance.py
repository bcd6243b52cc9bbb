"""Sentences about conformance results, shared by the terminal and the report."""

from collections.abc import Iterator

from edgeproof.results.conformance import AuditItem, AuditResult, Finding, HuntResult, SegmentState
from edgeproof.system.text import SHOWN_CHARACTERS, escape, quoted

TOKENS_BEFORE, TOKENS_AFTER = 3, 8


def aligned(finding: Finding) -> tuple[list[str], list[str], int]:
    """Both sequences around their first difference, and that difference's position among them."""
    first = finding.first_difference
    start, end = max(first - TOKENS_BEFORE, 0), first + TOKENS_AFTER

    def window(answer: list[int] | str, tokens: list[str]) -> list[str]:
        if isinstance(answer, str):
            return [quoted(answer[max(first - SHOWN_CHARACTERS // 2, 0) :])]
        shown = [
            f"{escape(token, 40)} {id}"
            for token, id in zip(tokens[start:end], answer[start:end], strict=False)
        ]
        return ["..."] * (start > 0) + shown + ["..."] * (len(answer) > end)

    expected = window(finding.expected, finding.expected_tokens)
    actual = [finding.error] if finding.error else window(finding.actual, finding.actual_tokens)
    return expected, actual, 0 if isinstance(finding.expected, str) else first - start + (start > 0)


def _first_few(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def reach(finding: Finding) -> Iterator[str]:
    ordinary = finding.ordinary_text
    if ordinary.sentences or (finding.document is None and isinstance(finding.expected, list)):
        languages = f" ({_first_few(ordinary.languages, 8)})" if ordinary.languages else ""
        yield f"Ordinary text: {len(ordinary.sentences)} of {ordinary.total} sentences{languages}."
    if finding.scripts:
        scripts = [f"{name} {count:,}" for name, count in finding.scripts.items()]
        yield f"Code points hit, by script: {_first_few(scripts, 5)}."
    if finding.reference_is_odd_one_out:
        yield "SentencePiece agrees with the candidate: here the reference is the odd one out."
    elif finding.sentencepiece:
        side = finding.sentencepiece.agrees_with
        yield f"SentencePiece agrees with {'neither side' if side == 'neither' else 'the reference'}."


def segment_caveat(state: SegmentState | None) -> str | None:
    mend = "It takes a six-column TSV, and a candidate that gives them."
    return {
        "unchecked": f"Segment ids were not checked, though this model has them. {mend}",
        "unknown": f"Segment ids were not checked, if this model has them. {mend}",
    }.get(state or "")


def coverage(hunt: HuntResult) -> str:
    covered = hunt.coverage
    ending = "Every input was tried." if hunt.complete else "Not every input was tried."
    unexamined = (
        f" {hunt.unexamined:,} more failing inputs were not sorted by cause." if hunt.unexamined else ""
    )
    return (
        f"{hunt.cases:,} inputs in {hunt.seconds:.0f} s reached {covered.code_points:,} of 1,112,064 code "
        f"points and {covered.vocabulary_share:.1%} of the vocabulary. {ending}{unexamined}"
    )


def audit_conclusion(audit: AuditResult) -> str:
    if any(item.status == "different" for item in audit.items):
        return "The file differs from the original."
    left_out = ", ".join(item.item for item in audit.items if item.status == "not compared")
    if not audit.identical:
        return f"No difference was found, but the audit is incomplete; not compared: {left_out}."
    but = f" Not compared: {left_out}." if left_out else ""
    return f"The file matches the original, so any mismatch in ids comes from the algorithm.{but}"


def audit_detail(item: AuditItem) -> str:
    if item.status != "different":
        return item.reason
    examples = [
        ("" if e.at is None else f"{e.at}: ") + f"original {_value(e.expected)}, stored {_value(e.actual)}"
        for e in item.examples[:3]
    ]
    return f"{item.count:,} of {item.compared:,}. " + "; ".join(examples)


def _value(value: object) -> str:
    return "none" if value is None else f'"{escape(value, 40)}"' if isinstance(value, str) else str(value)
