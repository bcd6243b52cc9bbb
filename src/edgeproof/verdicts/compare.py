"""What got worse between two studies, and what could not be compared."""

import math
from collections.abc import Iterator
from statistics import variance
from typing import Literal, NamedTuple

from edgeproof.errors import EdgeproofError
from edgeproof.system.files import Record
from edgeproof.verdicts import claims, intervals, placement
from edgeproof.verdicts.acceptance import Cause, is_everyday, some_characters, some_inputs
from edgeproof.verdicts.matching import Located, located_cells, match
from edgeproof.verdicts.study import Study, job_name
from edgeproof.verdicts.tokenizer import Tokenizer

QUALITY_THRESHOLD = 0.02
# A cell's perplexity comes from few tokens, so rounding alone moves it by a few percent.
CELL_QUALITY_ALLOWANCE = 0.05


class Remark(NamedTuple):
    """`unmatched` is evidence that OLD has and NEW gives no counterpart for."""

    kind: Literal["regression", "unmatched", "note"]
    text: str


def _growth(cause: Cause, before: Tokenizer, after: Tokenizer) -> str | None:
    """What a known cause hits that it did not hit before."""
    earlier, old_hunt = before.causes[cause.id], before.results.get("hunt", {})
    characters = cause.characters - earlier.characters
    if any("scope" not in finding for finding in before.findings):  # These listed only some characters.
        characters = {code for code in characters if is_everyday(chr(code))}
    if characters:
        return some_characters(characters)
    if cause.scope == "rule" and cause.id not in after.new_causes:
        return None
    if sentences := cause.sentences - earlier.sentences:
        return f"{len(sentences)} more ordinary sentences"
    went_as_far = old_hunt.get("complete") or old_hunt.get("cases", 0) >= after.results.get("hunt", {}).get(
        "cases", 0
    )
    comparable = cause.inputs.keys() if went_as_far else cause.fixed_inputs
    inputs = [cause.inputs[key] for key in sorted(comparable - earlier.inputs.keys())]
    return some_inputs(inputs) if inputs and not earlier.unlisted_inputs else None


def _cause_remarks(before: Tokenizer, after: Tokenizer) -> Iterator[Remark]:
    name = after.name
    for id, cause in after.causes.items():
        objection = after.new_causes.get(id)
        if id not in before.causes:
            if objection:
                yield Remark("regression", f"{name}: new cause {id}: {cause.text}; {objection}")
        elif (objection or id not in after.pinned) and (growth := _growth(cause, before, after)):
            yield Remark("regression", f"{name}: {id} now also hits {growth}")
    for id in sorted(before.causes.keys() - after.causes.keys()):
        yield Remark("note", f"{name}: {id} was not seen again")
    old_check, new_check = before.results.get("check"), after.results.get("check")
    if old_check and new_check and after.mismatches > before.mismatches:
        is_excused = after.status == "accepted" or old_check["total"] != new_check["total"]
        text = f"{name}: {after.mismatches} reference cases differ, up from {before.mismatches}"
        yield Remark("note" if is_excused else "regression", text)


def _lost_evidence(before: Tokenizer, after: Tokenizer) -> Iterator[str]:
    yield from (
        f"no {kind} any more" for kind in before.results if kind not in [*after.results, *after.missing]
    )
    if before.segment_ids == "checked" and after.segment_ids in ("unchecked", "unknown"):
        yield "segment ids are no longer checked"
    old_check, new_check = before.results.get("check"), after.results.get("check")
    if old_check and new_check and new_check["total"] < old_check["total"]:
        yield f"{new_check['total']:,} reference cases, down from {old_check['total']:,}"


def _tokenizer_remarks(old: Study, new: Study) -> Iterator[Remark]:
    earlier = {tokenizer.name: tokenizer for tokenizer in old.tokenizers}
    for after in new.tokenizers:
        before = earlier.pop(after.name, Tokenizer(after.name, [], {}))
        yield from _cause_remarks(before, after)
        yield from (Remark("unmatched", f"{after.name}: {loss}") for loss in _lost_evidence(before, after))
    yield from (Remark("unmatched", f"{name}: no longer checked") for name in earlier)


def _uncertainty(cell: Record) -> tuple[float, int]:
    """The variance of the cell's log rate, and its degrees of freedom."""
    logs = [intervals.log_rate(1, replicate["seconds"]) for replicate in cell["replicates"]]
    return variance(logs) / len(logs), len(logs) - 1


def slowdown(before: Record, after: Record, noise: float, family: int) -> tuple[float, float]:
    """The new rate over the old, and the most that it could be. `noise` is the deviation between whole runs."""
    parts = [_uncertainty(before), _uncertainty(after)]
    total = sum(part for part, _ in parts) + 2 * noise**2
    # Welch and Satterthwaite, with the stated noise taken as known.
    degrees = total**2 / max(sum(part**2 / freedom for part, freedom in parts), 1e-300)
    half = intervals.t_quantile(min(max(degrees, 1), 1e6), 2 * 0.05 / family) * math.sqrt(total)
    ratio = after["tokens_per_s"] / before["tokens_per_s"]
    return ratio, ratio * math.exp(half)


def _perplexity_rise(before: Located, after: Located) -> tuple[float, float] | None:
    """The new perplexity over the old, and how much of that is noise. None unless both scored the same tokens."""
    qualities = before.cell["quality"], after.cell["quality"]
    if before.result["text"] != after.result["text"]:
        return None
    old_file, new_file = (side.result["models"][side.cell["weights"]]["sha256"] for side in (before, after))
    old, new = (quality.get("weights") or {} for quality in qualities)
    if (
        old_file != new_file
        and old.get("perplexity")
        and new.get("perplexity")
        and old["tokens"] == new["tokens"]
    ):
        return new["perplexity"] / old["perplexity"], 0
    old, new = (quality.get("decode", {}) | {"depth": quality.get("depth")} for quality in qualities)
    if (
        old.get("perplexity")
        and new.get("perplexity")
        and all(old[key] == new[key] for key in ("depth", "tokens"))
    ):
        return new["perplexity"] / old["perplexity"], CELL_QUALITY_ALLOWANCE
    return None


def _quality_remarks(before: Located, after: Located, threshold: float) -> Iterator[Remark]:
    if before.cell["quality"]["verdict"] == "unknown":
        return
    name = f"{after.subject.model}, {after.cell['weights']} weights"
    if after.cell["quality"]["verdict"] == "unknown":
        yield Remark("unmatched", f"{name}: quality is no longer known: {after.cell['quality']['reason']}")
    elif not (rise := _perplexity_rise(before, after)):
        yield Remark("unmatched", f"{name}: quality was scored on other tokens than in OLD")
    elif rise[0] > 1 + threshold + rise[1]:
        yield Remark("regression", f"{name}: quality fell; perplexity is {rise[0]:.3g}× what it was")


def _cell_remarks(before: Located | None, after: Located, quality_threshold: float) -> Iterator[Remark]:
    name, cell = after.name, after.cell
    ran_before = bool(before and before.cell["status"] == "ok")
    if cell["status"] != "ok":
        if ran_before:
            yield Remark("regression", f"{name}: ran before, now {cell['status']}: {cell['reason']}")
        elif cell["status"] == "failed":
            yield Remark("regression", f"{name}: failed: {cell['reason']}")
        return
    if cell["quality"]["verdict"] == "fail":
        was_failing = bool(before and before.cell.get("quality", {}).get("verdict") == "fail")
        yield Remark(
            "regression", f"{name}: {'still ' * was_failing}fails quality: {cell['quality']['reason']}"
        )
    if not before or not ran_before:
        yield Remark("note", f"{name}: OLD has no rate for it, so its speed is not judged")
        return
    yield from _quality_remarks(before, after, quality_threshold)
    if placement.ran_as_asked(before.cell) and not placement.ran_as_asked(cell):
        yield Remark("regression", f"{name}: now runs mostly on the CPU")
    if before.subject.machine["id"] != after.subject.machine["id"]:
        why = f"OLD was measured on a different machine ({before.subject.machine['name']})"
        yield Remark("unmatched", f"{after.subject.name}: speed is not judged, because {why}")


def _is_timed_alike(before: Located, after: Located) -> bool:
    return bool(
        before.cell["status"] == after.cell["status"] == "ok"
        and before.subject.machine["id"] == after.subject.machine["id"]
        and after.cell["device"] != placement.LOOPBACK
    )


def _speed_remarks(timed: list[tuple[Located, Located]], threshold: float, noise: float) -> Iterator[Remark]:
    for before, after in timed:
        ratio, at_best = slowdown(before.cell, after.cell, noise, len(timed))
        if ratio < 1 - threshold:
            changes = [key for key in ("build", "weights") if before.cell[key] != after.cell[key]]
            text = f"{after.name}: {ratio:.2f}× its earlier speed (at best {at_best:.2f}×)"
            text += "".join(f", with {key} {after.cell[key]} for {before.cell[key]}" for key in changes)
            if at_best < 1:
                yield Remark("regression", text)
            else:
                yield Remark("note", f"{text}, which the noise between runs could explain")


def _study_remarks(old: Study, new: Study) -> Iterator[Remark]:
    for job in new.record["missing"]:
        yield Remark("regression", f"{job_name(job)}: {job.get('reason', 'no result')}")
    for claim in new.record["claims"]:
        ruling = claims.judge(claim, new)
        if ruling.verdict == claims.REFUTED != claims.judge(claim, old).verdict:
            yield Remark("regression", f"the claim '{claim['text']}' is now refuted: {ruling.reason}")
    had_winner = {subject.model for subject in old.subjects if (subject.recommendation or {}).get("winner")}
    for subject in new.subjects:
        if subject.model in had_winner and subject.recommendation and not subject.recommendation["winner"]:
            yield Remark("regression", f"{subject.name}: there is nothing to ship any more")


def compare(
    old_record: Record,
    new_record: Record,
    threshold: float,
    noise: float,
    quality_threshold: float = QUALITY_THRESHOLD,
) -> Record:
    old, new = Study(old_record), Study(new_record)
    old_cells, new_cells = located_cells(old), located_cells(new)
    earlier = match(old_cells, new_cells)
    timed = [(before, after) for after, before in earlier.items() if _is_timed_alike(before, after)]
    remarks = [
        *_tokenizer_remarks(old, new),
        *_study_remarks(old, new),
        *_speed_remarks(timed, threshold, noise),
    ]
    for after in new_cells:
        remarks += _cell_remarks(earlier.get(after), after, quality_threshold)
    taken = set(earlier.values())
    lost = (before for before in old_cells if before not in taken and before.cell["status"] == "ok")
    remarks += [Remark("unmatched", f"{before.name}: no cell of NEW matches it") for before in lost]

    def texts(kind: str) -> list[str]:
        return list(dict.fromkeys(remark.text for remark in remarks if remark.kind == kind))

    examined = sum(tokenizer.has_compared_ids for tokenizer in new.tokenizers)
    examined += sum(after.cell["status"] == "ok" for after in new_cells)
    if not examined and not texts("regression"):
        raise EdgeproofError("NEW holds no compared ids and no measured cell, so there is nothing to judge.")
    if not any(t.has_compared_ids for t in old.tokenizers) and not any(
        c.cell["status"] == "ok" for c in old_cells
    ):
        remarks.append(Remark("unmatched", "OLD holds no compared ids and no measured cell"))
    return {
        "compared": examined,
        "speed_cells_judged": len(timed),
        "different_machines": any(
            a.subject.machine["id"] != b.subject.machine["id"] for a, b in earlier.items()
        ),
        "regressions": texts("regression"),
        "unmatched": texts("unmatched"),
        "notes": texts("note"),
    }
