"""Conformance results as text for a terminal."""

from itertools import zip_longest

from click import echo

from edgeproof.system.files import Record
from edgeproof.system.text import escape, quoted_input
from edgeproof.wording import conformance as wording


def show_check(result: Record, shown: int) -> None:
    if "pre_tokenizer" in result:
        echo(f"pre-tokenizer: {escape(result['pre_tokenizer'])}")
        echo(f"vocabulary: {result['vocab_size']} tokens")
    else:
        echo(f"candidate: {result['candidate']}")
    echo(f"reference: {result['total']} cases")
    for mismatch in result["mismatches"][:shown]:
        echo(f"mismatch at line {mismatch['line']}: {quoted_input(mismatch)}")
        echo(f"  expected: {mismatch['expected']}")
        echo(f"  actual:   {mismatch.get('error', mismatch['actual'])}")
        for column in () if "error" in mismatch else ("mask", "segments"):
            expected, actual = mismatch.get(f"expected_{column}"), mismatch.get(f"actual_{column}")
            if expected != actual:
                echo(f"  expected {column}: {expected}\n  actual {column}:   {actual}")
    if caveat := wording.segment_caveat(result):
        echo(caveat)
    echo(f"{result['identical']} of {result['total']} identical")


def _show_finding(finding: Record) -> None:
    echo(f"[{finding['id']}] {wording.plural(finding['count'], 'failing input')}, stage: {finding['stage']}")
    echo(f"  cause:    {finding['cause']}")
    echo(f"  input:    {quoted_input(finding)}  {', '.join(finding['code_points'])}")
    expected, actual, first = wording.aligned(finding)
    widths = [max(map(len, column)) for column in zip_longest(expected, actual, fillvalue="")]
    for name, row in (("expected:", expected), ("actual:  ", actual)):
        echo(
            f"  {name} "
            + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=False)).rstrip()
        )
    echo(" " * (12 + sum(widths[:first]) + 3 * first) + "^")
    for sentence in wording.reach(finding):
        echo(f"  {sentence}")
    echo()


def show_hunt(result: Record) -> None:
    for finding in result["findings"]:
        _show_finding(finding)
    echo(wording.coverage(result))
    if caveat := wording.segment_caveat(result):
        echo(caveat)
    count = len(result["findings"])
    echo(f"{wording.plural(count, 'cause')} of disagreement" if count else "No disagreement found")


def show_audit(result: Record) -> None:
    for item in result["items"]:
        echo(f"{item['item']:<15} {item['status']:<13} {wording.audit_detail(item)}".rstrip())
    echo(wording.audit_conclusion(result))
