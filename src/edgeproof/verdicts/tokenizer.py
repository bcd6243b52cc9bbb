"""All that is known about one tokenizer under test, and the word for it."""

from dataclasses import dataclass, field
from functools import cached_property

from edgeproof.system.files import Record
from edgeproof.verdicts.acceptance import Cause, gather_causes, objection


@dataclass
class Tokenizer:
    name: str
    accept: list[str]
    pinned: dict[str, Record]
    results: dict[str, Record] = field(default_factory=dict)
    missing: list[str] = field(
        default_factory=list
    )  # The kinds of result that were asked for and are not here.

    @property
    def findings(self) -> list[Record]:
        return list(self.results.get("hunt", {}).get("findings", []))

    @property
    def mismatches(self) -> int:
        check = self.results.get("check")
        return int(check["total"] - check["identical"]) if check else 0

    @cached_property
    def causes(self) -> dict[str, Cause]:
        """What differs, by the id under which it can be accepted."""
        return gather_causes(*(self.results.get(kind) for kind in ("check", "hunt", "audit")))

    @cached_property
    def new_causes(self) -> dict[str, str]:
        """Those that are not accepted, each with the reason."""
        reasons = {
            id: objection(cause, self.accept, self.pinned.get(id)) for id, cause in self.causes.items()
        }
        return {id: reason for id, reason in reasons.items() if reason}

    @property
    def has_compared_ids(self) -> bool:
        return bool(self.results.get("check", {}).get("total") or self.results.get("hunt", {}).get("cases"))

    @property
    def segment_ids(self) -> str | None:
        """The weakest state among its results; see SegmentWatch. A hunt of pairs that does not say has none."""
        states = [result.get("segment_ids") for result in self.results.values()]
        hunt = self.results.get("hunt", {})
        if "segment_ids" not in hunt and any(mode["task"] == "pair" for mode in hunt.get("modes", [])):
            states.append("unknown")
        return next((state for state in ("unchecked", "unknown", "checked") if state in states), None)

    @property
    def status(self) -> str:
        if self.new_causes:
            return "differs"
        if self.missing or not self.has_compared_ids:
            return "incomplete"
        if self.causes:
            return "accepted"
        return "partly checked" if self.segment_ids in ("unchecked", "unknown") else "identical"
