"""Conformance results as text for a terminal."""

from click import echo

from edgeproof.files import Record
from edgeproof.text import escape

SHOWN_CHARACTERS = 60


def _input(case: Record) -> str:
    text = f'"{escape(case["text"], SHOWN_CHARACTERS)}"'
    if case["task"] == "pair":
        text += f' + "{escape(case["document"], SHOWN_CHARACTERS)}" at max_len {case["max_len"]}'
    return text


def show_check(result: Record, shown: int) -> None:
    if "pre_tokenizer" in result:
        echo(f"pre-tokenizer: {escape(result['pre_tokenizer'])}")
        echo(f"vocabulary: {result['vocab_size']} tokens")
    else:
        echo(f"candidate: {result['candidate']}")
    echo(f"reference: {result['total']} cases")
    for mismatch in result["mismatches"][:shown]:
        echo(f"mismatch at line {mismatch['line']}: {_input(mismatch)}")
        echo(f"  expected: {mismatch['expected']}")
        echo(f"  actual:   {mismatch.get('error', mismatch['actual'])}")
        if "error" not in mismatch and mismatch.get("expected_mask") != mismatch.get("actual_mask"):
            echo(f"  expected mask: {mismatch['expected_mask']}\n  actual mask:   {mismatch['actual_mask']}")
    echo(f"{result['identical']} of {result['total']} identical")
