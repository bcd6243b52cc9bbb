"""The causes of a tokenizer's mismatches, and whether the user has accepted each.

A cause is accepted by its bare id in a check's `accept`, or by a pin: an entry in accepted.yaml that lists the characters
or inputs for which it is accepted.
"""

import string
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from edgeproof.results.audit import AuditResult
from edgeproof.results.conformance import UNEXAMINED, UNEXPLAINED, CauseRecord, CheckResult, HuntResult, Scope
from edgeproof.results.impact import ImpactResult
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
    """One cause id, with all that the check, the hunt and the audit found under it.

    If its scope is `rule`, the id describes the fault completely. Any other id names a kind of fault, and the
    `characters` or the `inputs` that it affects say which fault it is.
    """

    id: str
    text: str
    scope: Scope = "inputs"
    is_explained: bool = True
    example: str = ""
    also_known_as: list[str] = field(default_factory=list)
    characters: set[int] = field(default_factory=set)
    rule_characters: set[int] = field(default_factory=set)  # For a rule: those that it was seen to affect.
    inputs: dict[str, str] = field(default_factory=dict)  # A preview of each, by its key.
    fixed_inputs: set[str] = field(default_factory=set)  # Those from the reference TSV, and not from a hunt.
    unlisted_inputs: int = 0
    sentences: set[str] = field(default_factory=set)
    corpus_rows: int = 0

    @property
    def names(self) -> list[str]:
        """The ids under which it can be accepted."""
        return [self.id, *self.also_known_as]

    def add(self, extent: CauseRecord, is_fixed: bool) -> None:
        self.sentences.update(extent.ordinary_text.sentences)
        self.corpus_rows += extent.corpus_rows
        if self.scope == "characters":
            self.characters |= expand_ranges(extent.code_point_ranges)
            return
        if self.scope == "rule":
            self.rule_characters |= expand_ranges(extent.code_point_ranges)
        self.inputs |= extent.inputs
        self.fixed_inputs.update(extent.inputs if is_fixed else ())
        self.unlisted_inputs += extent.unlisted_inputs

    def ordinary_reach(self) -> str | None:
        """What it affects in ordinary text, as a phrase. None if it affects only rare inputs."""
        if everyday := [code for code in self.characters if is_everyday(chr(code))]:
            return some_characters(everyday)
        if self.sentences:
            return some_inputs([quoted(sentence) for sentence in sorted(self.sentences)])
        return "rows of your corpus" if self.corpus_rows and not self.is_explained else None

    def outside(self, pins: Sequence[PinRecord]) -> str | None:
        """What it affects that none of the pins lists, as a phrase."""
        if new_characters := self.characters - _pinned_characters(pins):
            return some_characters(new_characters)
        pinned = {key for pin in pins for key in pin.inputs}
        if new_inputs := [preview for key, preview in self.inputs.items() if key not in pinned]:
            return some_inputs(new_inputs)
        return f"{self.unlisted_inputs:,} inputs that are not listed" if self.unlisted_inputs else None


def _pinned_characters(pins: Sequence[PinRecord]) -> set[int]:
    return expand_ranges(span for pin in pins for span in pin.characters)


def _is_covered_by_other_pins(cause: Cause, pins: Mapping[str, PinRecord]) -> bool:
    """By pins that were written for another id, and name this one in `also_for`.

    A rule does not list the inputs that a hunt made up for it. Its own pin accepts those too, but these pins must not.
    """
    others = [pin for pin in pins.values() if not set(pin.also_for).isdisjoint(cause.names)]
    lists_anything = bool(cause.characters or cause.rule_characters or cause.inputs)
    return (
        lists_anything and not cause.outside(others) and cause.rule_characters <= _pinned_characters(others)
    )


def why_not_accepted(
    cause: Cause, bare_ids: Sequence[str], pins: Mapping[str, PinRecord], carried_over: Collection[str]
) -> str | None:
    """None if the cause is accepted. `carried_over` are the causes that `bare_ids` list under another id."""
    if own_pins := [pins[name] for name in cause.names if name in pins]:
        new = cause.outside(own_pins)
        return f"it now also hits {new}" if new else None
    if _is_covered_by_other_pins(cause, pins):
        return None
    if set(cause.names).isdisjoint(bare_ids) and cause.id not in carried_over:
        return "not accepted"
    # Only a rule's own id says exactly what is accepted. Any other id could also cover a worse fault.
    is_named_as_a_rule = cause.scope == "rule" and cause.id in bare_ids
    if not is_named_as_a_rule and (reach := cause.ordinary_reach()):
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


def _cause_of(extent: CauseRecord, causes: dict[str, Cause]) -> Cause:
    fresh = Cause(extent.id, extent.cause, extent.scope, extent.stage != "unknown")
    fresh.also_known_as = extent.also_known_as
    return causes.setdefault(extent.id, fresh)


def _was_found_by_the_hunt(extent: CauseRecord, causes: dict[str, Cause]) -> bool:
    """A hunt splits a cause by sets of characters, and a check does not. The hunt's parts may cover the check's cause."""
    parts = [cause for cause in causes.values() if extent.id in cause.also_known_as]
    hit = set().union(*(cause.characters for cause in parts))
    return extent.scope == "characters" and bool(parts) and expand_ranges(extent.code_point_ranges) <= hit


def gather_causes(
    check: CheckResult | None,
    hunt: HuntResult | None,
    audit: AuditResult | None,
    impact: ImpactResult | None = None,
) -> dict[str, Cause]:
    causes: dict[str, Cause] = {}
    for found in hunt.findings if hunt else ():
        cause = _cause_of(found, causes)
        cause.add(found, is_fixed=False)
        cause.example = f"{found.description}: expected {found.expected}, got {found.error or found.actual}"
    for extent in check.causes if check else ():
        if extent.id in causes or not _was_found_by_the_hunt(extent, causes):
            _cause_of(extent, causes).add(extent, is_fixed=True)
    if check and check.identical < check.total and not check.causes:
        causes[UNEXPLAINED] = _unsorted_mismatches(check)
    if hunt and (count := hunt.unexamined):
        text = f"{count:,} failing inputs were not sorted by cause; raise hunt_seconds"
        causes[UNEXAMINED] = Cause(UNEXAMINED, text, is_explained=False, unlisted_inputs=count)
    if impact and impact.differing and not causes:  # Only its queries showed a fault.
        text = f"{impact.differing:,} encodings of the impact's queries differ; add them to the corpus"
        causes[UNEXPLAINED] = Cause(
            UNEXPLAINED,
            text,
            is_explained=False,
            unlisted_inputs=impact.differing,
            corpus_rows=impact.differing,
        )
    return causes | {cause.id: cause for cause in (_audit_causes(audit) if audit else ())}
