"""One line of a comparison."""

from typing import Literal, NamedTuple


class Remark(NamedTuple):
    """`unmatched` is evidence that OLD has and NEW gives no counterpart for."""

    kind: Literal["regression", "unmatched", "note"]
    text: str
