"""What differs in a tokenizer, and whether the user has accepted just that."""

import string
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from edgeproof.results import released
from edgeproof.results.conformance import (
    UNEXAMINED,
    UNEXPLAINED,
    AuditResult,
    CheckResult,
    Extent,
    Finding,
    HuntResult,
    Scope,
)
from edgeproof.results.study import PinRecord
from edgeproof.system.text import escape, is_visible, quoted

# Each holds the characters that people need for one family of languages.
_CODE_PAGES = ("cp874", *(f"cp125{number}" for number in range(9)))
_LETTER_SETS = ("gb2312", "big5", "shift_jis", "euc_kr")
_INDIC_SCRIPTS = range(0x900, 0xE00)
_SHOWN = 8


def _encodes(character: str, encodings: Iterable[str]) -> bool:
    return any(character.encode(encoding, "ignore") for encoding in encodings)


def is_everyday(character: str) -> bool:
    """A character of ordinary text, as opposed to a control, an invisible one or a rarity."""
    if character in string.printable:
        return character not in "\v\f"
    if character.isalpha() and (ord(character) in _INDIC_SCRIPTS or _encodes(character, _LETTER_SETS)):
        return True
    return is_visible(character) and _encodes(character, _CODE_PAGES)


def expand_ranges(ranges: Iterable[Iterable[int]]) -> set[int]:
    return {code for first, last in ranges for code in range(first, last + 1)}


def some_characters(codes: Iterable[int]) -> str:
    ordered = sorted(codes)
    shown = ", ".join(f"U+{code:04X} {escape(chr(code))}" for code in ordered[:_SHOWN])
    return shown + (f" and {len(ordered) - _SHOWN:,} more" if len(ordered) > _SHOWN else "")


def some_inputs(previews: list[str]) -> str:
    return previews[0] + (f" and {len(previews) - 1:,} more" if len(previews) > 1 else "")


@dataclass
class Cause:
    """One id, and all that the check, the hunt and the audit saw under it.

    The id of a `rule` says all about the fault. Any other id names a kind of fault, and the `characters` or the
    `inputs` that it hits say which one it is.
    """

    id: str
    text: str
    scope: Scope = "inputs"
    is_explained: bool = True
    example: str = ""
    characters: set[int] = field(default_factory=set)
    inputs: dict[str, str] = field(default_factory=dict)  # A preview of each, by its key.
    fixed_inputs: set[str] = field(default_factory=set)  # Those that did not depend on how far a hunt got.
    unlisted_inputs: int = 0
    sentences: set[str] = field(default_factory=set)
    corpus_rows: int = 0

    def absorb(self, extent: Extent, is_fixed: bool) -> None:
        self.sentences.update(extent.ordinary_text.sentences)
        self.corpus_rows += extent.corpus_rows
        if self.scope == "characters":
            self.characters |= expand_ranges(extent.code_point_ranges)
            return
        self.inputs |= extent.inputs
        self.fixed_inputs.update(extent.inputs if is_fixed else ())
        self.unlisted_inputs += extent.unlisted_inputs if extent.scope else extent.count

    def ordinary_reach(self) -> str | None:
        """How the fault shows in text that people really write."""
        if everyday := [code for code in self.characters if is_everyday(chr(code))]:
            return some_characters(everyday)
        if self.sentences:
            return some_inputs([quoted(sentence) for sentence in sorted(self.sentences)])
        return "rows of your corpus" if self.corpus_rows and not self.is_explained else None

    def beyond(self, pin: PinRecord) -> str | None:
        """What it hits that the pinned characters and inputs leave out."""
        if new_characters := self.characters - expand_ranges(pin.characters):
            return some_characters(new_characters)
        pinned = set(pin.inputs)
        if new_inputs := [preview for key, preview in self.inputs.items() if key not in pinned]:
            return some_inputs(new_inputs)
        return f"{self.unlisted_inputs:,} inputs that are not listed" if self.unlisted_inputs else None


def objection(cause: Cause, plain_ids: Iterable[str], pin: PinRecord | None) -> str | None:
    """Why the cause is not accepted; None if it is."""
    if pin is not None:
        new = cause.beyond(pin)
        return new and f"it now also hits {new}"
    if cause.id not in plain_ids:
        return "not accepted"
    if cause.scope != "rule" and (reach := cause.ordinary_reach()):
        return f"its id alone does not accept a fault in ordinary text, and it hits {reach}"
    return None


def _unsorted_mismatches(check: CheckResult) -> Cause:
    cause = Cause(UNEXPLAINED, "reference cases differ, and were not sorted by cause", is_explained=False)
    cause.unlisted_inputs = check.total - check.identical
    corpus = check.categories.get("corpus")
    cause.corpus_rows = corpus.total - corpus.identical if corpus else 0
    return cause


def _audit_causes(audit: AuditResult) -> Iterator[Cause]:
    for item in (item for item in audit.items if item.status == "different"):
        cause = Cause(f"audit-{item.item.replace(' ', '-')}", f"the file differs in its {item.item}")
        if digest := item.digest:
            cause.inputs, cause.fixed_inputs = {digest: f"{item.count:,} differences"}, {digest}
        else:
            cause.unlisted_inputs = item.count
        yield cause


def gather_causes(
    check: CheckResult | None, hunt: HuntResult | None, audit: AuditResult | None
) -> dict[str, Cause]:
    causes: dict[str, Cause] = {}
    for extent in [*(hunt.findings if hunt else ()), *(check.causes if check else ())]:
        fresh = Cause(extent.id, extent.cause, released.scope(extent), extent.stage != "unknown")
        cause = causes.setdefault(fresh.id, fresh)
        cause.absorb(extent, is_fixed=not isinstance(extent, Finding))
        if isinstance(extent, Finding):
            got = extent.error or extent.actual
            cause.example = f"{extent.description}: expected {extent.expected}, got {got}"
    if check and check.identical < check.total and not check.causes:
        causes[UNEXPLAINED] = _unsorted_mismatches(check)
    if hunt and (count := hunt.unexamined):
        text = f"{count:,} failing inputs were not sorted by cause; raise hunt_seconds"
        causes[UNEXAMINED] = Cause(UNEXAMINED, text, is_explained=False, unlisted_inputs=count)
    return causes | {cause.id: cause for cause in (_audit_causes(audit) if audit else ())}
