"""Reading numbers as tools and spreadsheets write them. One that could mean two things is refused."""

import math
import re
from typing import Any

from edgeproof.errors import EdgeproofError

# The mark is "±", or whatever a wrong code page or an escape made of it. A letter that touches the rate is no mark:
# it may be an exponent or a unit.
_WITH_DEVIATION = re.compile(
    r"(?P<rate>\d[\d.,]*)(?P<mark>[^\dA-Za-z.,][^\dA-Za-z]*| +[^\d ]\S* +|&#?\w+;)(?P<deviation>\d[\d.,]*)\)?"
)
_MAY_BE_GROUPED = re.compile(r"\d{1,3}[^\d±]{1,3}\d{3}(?:[.,]\d+)?")  # Such as 1'214.50 or 1 214,50.
_PLUS_MINUS = re.compile(r"±|\+/?-")
_MAX_RATE_LENGTH = 80


def parse_number(value: Any, name: str) -> float:
    """A decimal comma is accepted, since spreadsheets write one. A number such as 1,250 is ambiguous, and refused."""
    text = str(value).strip()
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise EdgeproofError(
            f"{name} is '{text}': the comma could mark decimals or thousands. Write it without grouping, with a point."
        )
    if re.fullmatch(r"\d{1,3}(?:[.,'’\s]\d{3})+[.,]\d+", text):
        raise EdgeproofError(
            f"{name} is '{text[:40]}', with its digits grouped. Write it without grouping, with a point."
        )
    try:
        parsed = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        parsed = math.nan
    if not math.isfinite(parsed):
        raise EdgeproofError(f"{name} is '{text[:40]}', which is not a plain number.")
    return parsed


def parse_integer(value: Any, name: str) -> int | None:
    """None for a missing value. A number such as 1.024 is refused, because the mark may be grouping digits."""
    if value in (None, ""):
        return None
    is_ambiguous = re.fullmatch(r"\d{1,3}[.,]\d{3}", str(value).strip())
    if is_ambiguous or not (parsed := parse_number(value, name)).is_integer():
        raise EdgeproofError(f"{name} is '{value}', which is not a plain whole number.")
    return int(parsed)


def without_deviation(text: str) -> str:
    """The rate in a text such as "410.00 ± 2.10". Any other text is left for `parse_number` to judge."""
    found = _WITH_DEVIATION.fullmatch(text) if len(text) <= _MAX_RATE_LENGTH else None
    if found and not _MAY_BE_GROUPED.fullmatch(text):
        return found["rate"]
    return _PLUS_MINUS.split(text, maxsplit=1)[0]
