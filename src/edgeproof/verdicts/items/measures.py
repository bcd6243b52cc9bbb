"""Measures that any kind of result can use."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Self

from edgeproof.verdicts.items.item import Measure, Remark, Tolerances


@dataclass
class AmountOfEvidence(Measure):
    """A count of what was checked. With less of it, NEW cannot vouch for all that OLD did."""

    count: int
    noun: str  # In the plural.

    def changes_since(self, old: Self, title: str, tolerances: Tolerances) -> Iterator[Remark]:
        if self.count < old.count:
            yield Remark("unmatched", f"{title}: {self.count:,} {self.noun}, down from {old.count:,}")


@dataclass
class Basis(Measure):
    """What a result was held against. None if the result does not say, which OLD may do and NEW may not."""

    value: Hashable
    if_changed: str

    def changes_since(self, old: Self, title: str, tolerances: Tolerances) -> Iterator[Remark]:
        if old.value is not None and self.value != old.value:
            yield Remark("unmatched", f"{title}: {self.if_changed}")


@dataclass
class GoodShare(Measure):
    """A share that has no noise, and of which more is better."""

    share: float
    of_what: str

    def changes_since(self, old: Self, title: str, tolerances: Tolerances) -> Iterator[Remark]:
        if round(self.share, 2) < round(old.share, 2):
            yield Remark("regression", f"{title}: {self.share:.0%} {self.of_what}, down from {old.share:.0%}")


@dataclass
class Covered(Measure):
    """The things that were tested. A count would not show that a hard one was swapped for an easy one."""

    things: frozenset[Hashable] | None  # None if they are not known.
    noun: str

    def changes_since(self, old: Self, title: str, tolerances: Tolerances) -> Iterator[Remark]:
        if old.things and self.things is not None and (lost := old.things - self.things):
            yield Remark("unmatched", f"{title}: it lacks {len(lost):,} of OLD's {self.noun}")
