"""The shape of an imported cell, and the ratios that one file's cells allow."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from edgeproof.errors import EdgeproofError
from edgeproof.system.files import Record, content_key
from edgeproof.verdicts import placement

MOST_PAIRS_PER_GROUP = 12
_IDENTITY = (
    "machine",
    "model",
    "weights",
    "build",
    "mode",
    "device",
    "device_layers",
    "kv",
    "flash_attn",
    "threads",
)
_IDENTITY_AND_WORK = (*_IDENTITY, "ubatch", "other_settings", "phase", "depth", "prompt", "output")
# Flash attention may differ with the mode: some backends cannot run it.
_AXES = {
    "mode": ("mode", "device", "device_layers", "flash_attn"),
    **{key: (key,) for key in ("kv", "flash_attn", "threads", "ubatch")},
}


def number(value: Any, name: str) -> float:
    """A spreadsheet may have turned the point into a comma. With exactly three digits after it, nobody can tell."""
    text = str(value).strip()
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise EdgeproofError(
            f"{name} is '{text}': the comma could mark decimals or thousands. Write it without grouping, with a point."
        )
    grouped = re.fullmatch(r"(\d{1,3}(?:([., ])\d{3})+)(?!\2)[.,](\d+)", text)
    try:
        parsed = float(
            f"{grouped[1].replace(grouped[2], '')}.{grouped[3]}" if grouped else text.replace(",", ".")
        )
    except ValueError:
        parsed = math.nan
    if not math.isfinite(parsed):
        raise EdgeproofError(f"{name} is '{text[:40]}', which is not a plain number.")
    return parsed


def whole(value: Any, name: str) -> int | None:
    if value in (None, ""):
        return None
    if (
        re.fullmatch(r"\d{1,3}[.,]\d{3}", str(value).strip())
        or not (parsed := number(value, name)).is_integer()
    ):
        raise EdgeproofError(f"{name} is '{value}', which is not a plain whole number.")
    return int(parsed)


def switch(value: Any) -> bool | None:
    """None where the tool left the choice to llama.cpp."""
    return {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}.get(
        str(value).strip().lower().removesuffix(".0")
    )


def kv_name(type_k: Any, type_v: Any) -> str:
    return "/".join(dict.fromkeys(str(kind or "f16").strip().lower() for kind in (type_k, type_v)))


def cell(index: int, rate: float | None, reason: str | None = None, **known: Any) -> Record:
    ok = rate is not None and rate > 0 and not reason
    outcome = {"status": "ok" if ok else "failed", "reason": None if ok else reason or "no rate was recorded"}
    defaults = dict.fromkeys(_IDENTITY_AND_WORK) | {"depth": 0, "placement": placement.judge(None)}
    return (
        defaults | known | outcome | {"index": index, "tokens_per_s": rate if ok else None, "imported": True}
    )


def _pairs(cells: Sequence[Record], kind: str) -> Iterator[tuple[Record, Record]]:
    alike = defaultdict(list)
    for each in cells:
        alike[content_key([each[key] for key in _IDENTITY_AND_WORK if key not in _AXES[kind]])].append(each)
    for group in alike.values():
        group.sort(key=lambda c: (c["mode"] != "cpu", c["kv"] != "f16"))
        for a, b in combinations(group[:MOST_PAIRS_PER_GROUP], 2):
            if kind != "mode":
                if a[kind] != b[kind]:
                    yield a, b
            elif a["mode"] == "cpu" != b["mode"]:
                exact = any(c["mode"] == "cpu" and c["flash_attn"] == b["flash_attn"] for c in group)
                if a["flash_attn"] == b["flash_attn"] or not exact:
                    yield a, b


def compare_within(cells: Sequence[Record]) -> list[Record]:
    """Each rate comes from one process, and repeats within a process support no interval. So none is given."""
    measured = [each for each in cells if each["status"] == "ok" and 1e-9 < each["tokens_per_s"] < 1e12]
    return [
        {
            "kind": kind,
            "a": a["id"],
            "b": b["id"],
            **{key: a[key] for key in ("phase", "depth", "prompt", "output")},
            "ratio": b["tokens_per_s"] / a["tokens_per_s"],
            "low": None,
            "high": None,
            "verdict": "inconclusive",
            "placed_as_asked": placement.ran_as_asked(a) and placement.ran_as_asked(b),
        }
        for kind in _AXES
        for a, b in _pairs(measured, kind)
    ]
