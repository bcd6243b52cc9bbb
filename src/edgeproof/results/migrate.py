"""The only code that knows an old format. It turns the JSON of a version 1 result into that of version 2.

Two releases wrote version 1, and the first of them wrote fewer fields. A result is migrated as it is validated, which
is after its checksum was verified. Stored verdicts are passed on, and the judge then replaces them.

A field that is missing or has the wrong type is left alone where possible, so that validation can name it.
"""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import fields

from edgeproof.config.axes import Configuration
from edgeproof.system.files import Json
from edgeproof.system.text import quoted

SCHEMA_VERSION = 2

# For each newer cause id, the ids under which the first release reported that fault. All of those are still the ids of
# other faults, so none was simply renamed, and a bare id in `accept` carries over to nothing. A pin does carry over,
# since it lists the characters or inputs that it accepts.
FORMER_IDS = {
    "javascript-white-space": (
        "character-as-letter",
        "character-as-digit",
        "character-as-symbol",
        "character-as-white-space",
    ),
    "ascii-white-space": ("character-as-letter", "character-as-symbol"),
    "marks-in-words": ("character-as-letter",),
    "accents-basic-only": ("character-kept",),
    "ideographs-basic-only": ("character-kept", "pieces-joined"),
    "charsmap-as-nfkc": ("nfkc-added",),
    "prefix-before-space": ("unknown-space", "character-as-letter"),
    "entry-parsed-as-added": ("character-as-symbol", "unknown-symbol"),
    "modified-utf8": ("surrogates-broken", "unknown-control", "unknown-symbol", "unknown-letter"),
    "character-ends-text": ("character-dropped",),
    "word-marker-in-text": ("character-becomes-space", "character-as-white-space", "unknown-symbol"),
    "read-in-chunks": ("unknown-long",),
    "entry-length-limit": ("unknown-letter",),
    "unigram-worse-cut": ("unknown-letter",),
    "token-renumbered": ("unknown-letter", "unknown-symbol"),
    "id-overflow": ("unknown-letter",),
    "special-not-repeated": ("unknown-symbol",),
}

# The first release had neither of these limits, and measured nothing that they apply to.
_LATER_QUALITY_LIMITS = {"max_weights_perplexity_ratio": 1.28, "max_bits_per_byte": 1.5}
# A recommendation did not record its quality limits. It did list the configurations that failed them, and those stay
# excluded. The others had passed, so they pass these too.
_NO_QUALITY_LIMITS = {
    "max_kl": 1e9,
    "min_top1": 0,
    "max_perplexity_ratio": 1e9,
    "max_weights_perplexity_ratio": 1e9,
    "max_bits_per_byte": 1e9,
}
_PAST_A_LIMIT = ("peaks at ", "its first token takes ")


def to_current(stored: Json) -> Json:
    """The same result in the current format. Raises ValueError if it is too damaged to migrate."""
    version = stored.get("schema_version")
    if not isinstance(version, int) or version >= SCHEMA_VERSION:
        return stored
    migrated = deepcopy(stored) | {"schema_version": SCHEMA_VERSION}
    steps = {"check": _check, "hunt": _hunt, "bench": _bench, "recommend": _recommendation, "study": _study}
    try:
        if step := steps.get(str(stored.get("kind"))):
            step(migrated)
    except KeyError as error:
        raise ValueError(f"the field {error} is missing") from None
    except (TypeError, AttributeError) as error:
        raise ValueError(f"a field has the wrong type: {error}") from None
    return migrated


def carry_over_pins(pins: Mapping[str, Json]) -> dict[str, Json]:
    """One check's pins by cause id. Each lists, under `also_for`, the newer ids that its fault may now have."""
    carried = dict(pins)
    for id, pin in pins.items():
        if newer := [new for new, former in FORMER_IDS.items() if id in former]:
            carried[id] = pin | {"also_for": newer}
    return carried


def _entries(record: Json | None, key: str) -> list[Json]:
    """The records in a list field."""
    value = record.get(key) if record else None
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _mismatch(mismatch: Json) -> None:
    if mismatch.get("shown"):
        return
    shown = quoted(mismatch["text"])
    if mismatch.get("document") is not None:
        shown += f" + {quoted(mismatch['document'])} at max_len {mismatch.get('max_len')}"
    elif isinstance(mismatch["expected"], str):
        shown = f"the ids of {shown}, decoded"
    else:
        shown += "".join(f", {flag} off" for flag in ("add_special", "parse_special") if not mismatch[flag])
    mismatch["shown"] = shown


def _cause(cause: Json) -> None:
    is_unknown = cause["stage"] == "unknown"
    if is_unknown:
        cause["also_known_as"] = []  # These were causes that experiments had refuted.
    if cause.get("scope"):
        return
    # The first release had no scopes. It listed no inputs, and only some of the characters.
    cause["unlisted_inputs"] = cause["count"]
    if cause["id"].startswith("character-"):
        cause["scope"] = "characters"
    elif not is_unknown and cause["ordinary_text"]["sentences"]:
        cause["scope"] = "rule"  # So that its id still accepts it, though it reaches ordinary text.
    else:
        cause["scope"] = "inputs"


def _check(check: Json) -> None:
    for mismatch in _entries(check, "mismatches") + _entries(check, "examples"):
        _mismatch(mismatch)
    for cause in _entries(check, "causes"):
        _cause(cause)


def _hunt(hunt: Json) -> None:
    for finding in _entries(hunt, "findings"):
        _cause(finding)
        for mismatch in [finding, *_entries(finding, "examples")]:
            _mismatch(mismatch)
    if any(mode.get("task") == "pair" for mode in _entries(hunt, "modes")):
        hunt.setdefault("segment_ids", "unknown")  # The first release did not compare them.


def _quality(quality: Json) -> None:
    if not quality.get("prefill"):
        # Why nothing was scored was sometimes stored only as the verdict's reason.
        quality["obstacle"] = quality.get("obstacle") or quality.get("reason")
    elif "sanity" not in quality:
        quality["skipped_sanity"] = True


def _cell(cell: Json) -> None:
    for graph in (cell.get("placement", {}).get("buffers") or {}).values():
        if graph.get("matmul_work") is None:
            graph["matmul_work"] = graph.get("matmuls")  # Only their number was stored, so each counts as 1.
    if "quality" in cell:
        _quality(cell["quality"])


def _bench(bench: Json) -> None:
    for cell in _entries(bench, "cells"):
        _cell(cell)
    if limits := bench.get("settings", {}).get("quality"):
        bench["settings"]["quality"] = _LATER_QUALITY_LIMITS | limits


def _configuration(record: Json) -> Json:
    return {axis.name: record[axis.name] for axis in fields(Configuration) if axis.name in record}


def _recorded_exclusions(advice: Json, raced: list[Json]) -> list[Json]:
    """Those that the judge cannot work out from the races."""

    def follows_from_a_race(exclusion: Json) -> bool:
        own = [cell for cell in raced if _configuration(cell) == _configuration(exclusion)]
        has_failed = any(cell["status"] != "ok" for cell in own)
        return has_failed or (bool(own) and exclusion["reason"].startswith(_PAST_A_LIMIT))

    return [each for each in _entries(advice, "excluded") if not follows_from_a_race(each)]


def _candidates(advice: Json, cells: list[Json]) -> Iterator[Json]:
    """The measured cells that could have won. A search also raced llama.cpp's defaults, only to compare with them."""
    search = advice.get("search")
    known_to_compete = [*_entries(search, "probes"), *_entries(advice, "ties"), advice.get("winner") or {}]
    competing = [_configuration(each) for each in known_to_compete]
    for cell in cells:
        if cell["status"] != "ok":
            continue
        if not search or (_configuration(cell) in competing and cell["quality"].get("prefill")):
            yield _configuration(cell) | {"graphs": cell["placement"]["buffers"], "quality": cell["quality"]}


def _search(advice: Json, raced: list[Json]) -> None:
    search, defaults = advice["search"], advice.get("defaults")
    search["dropped"] = _recorded_exclusions(advice, raced)
    search["defaults"] = _configuration(defaults) if defaults else None
    advice["from_benchmarks"] = False
    advice["candidates"] = list(_candidates(advice, raced))
    # The scores of these two were stored nowhere else. Their placement passed, and was not stored.
    for other in filter(None, (advice.get("smaller"), advice.get("better"))):
        if other["quality"] and not other["is_raced"]:
            advice["candidates"].append(_configuration(other) | {"quality": other["quality"]})


def _races_among_benchmarks(advice: Json, raced: list[Json]) -> None:
    """There were no probes: every candidate ran in the selection race."""
    selection = _entries(advice["selection"], "cells")
    excluded = [
        _configuration(each) | {"failure": each["reason"]} for each in _recorded_exclusions(advice, raced)
    ]
    races = filter(None, (advice["selection"], advice["confirmation"]))
    advice["from_benchmarks"] = True
    advice["candidates"] = [*_candidates(advice, selection), *excluded]
    advice["search"] = {
        "configurations": len(selection) + len(excluded),
        "probes": [],
        "dropped": [],
        "defaults": None,
        "scored": 0,
        "budget_s": advice["workload"]["seconds"],
        "seconds": sum(group["seconds"] for race in races for group in race["groups"].values()),
        "stopped": "settled",
    }


def _recommendation(advice: Json) -> None:
    raced = _entries(advice["selection"], "cells") + _entries(advice["confirmation"], "cells")
    winner, models = advice.get("winner"), advice["models"]
    for cell in [*raced, *_entries(advice, "ties"), *filter(None, [winner])]:
        _cell(cell)
        if score := cell.get("quality", {}).get("weights"):
            models[cell["weights"]]["score"] = score
    if winner and winner.get("model_file"):
        models[winner["weights"]]["path"] = winner["model_file"]
    if "environment" not in advice:
        # The first release kept the variables only in the engine file, and never gave a tie to the better quality.
        settings = (line.partition("=") for line in (advice.get("engine_file") or "").splitlines())
        advice["environment"] = {
            key.removeprefix("env."): value for key, _, value in settings if key.startswith("env.")
        }
        advice["ties_go_to_quality"] = False
    advice["quality_limits"] = _NO_QUALITY_LIMITS
    if advice.get("search"):
        _search(advice, raced)
    else:
        _races_among_benchmarks(advice, raced)


def _study(study: Json) -> None:
    """Each of its results is migrated when it is validated in turn."""
    taken = set()
    for result in _entries(study, "results"):
        result.setdefault("schema_version", 1)
        if result.get("kind") not in ("check", "hunt", "audit", "impact") or result.get("outdated"):
            continue
        # The first release merged studies without renaming checks that had the same name.
        check = name = result.get("check", "tokenizer")
        copy = 1
        while (name, result["kind"]) in taken:
            copy += 1
            name = result["check"] = f"{check} ({copy})"
        taken.add((name, result["kind"]))
    if "pinned" in study:
        study["pinned"] = {check: carry_over_pins(pins) for check, pins in study["pinned"].items()}
