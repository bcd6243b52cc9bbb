"""The regression gate: what got worse between two studies."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from statistics import variance

from edgeproof import results
from edgeproof.errors import EdgeproofError
from edgeproof.files import Record
from edgeproof.labels import work_label
from edgeproof.verdicts import intervals, placement
from edgeproof.verdicts.study import Study, Subject

Remark = tuple[bool, str]  # Whether it is a regression, and what it says.


def open_study(name: str) -> Record:
    """A folder or a result file; failing that, a git revision of the study in this folder."""
    if Path(name).exists():
        return results.load_study(Path(name))
    import dvc.api
    from dvc.exceptions import DvcException
    from dvc.scm import SCMError

    try:
        stored = json.loads(dvc.api.read(results.STUDY_FILE, rev=name, mode="rb"))
    except (DvcException, SCMError, OSError, ValueError) as error:
        raise EdgeproofError(
            f"'{name}' is neither a path nor a git revision whose {results.STUDY_FILE} DVC can read ({error}). "
            "A revision needs a committed dvc.lock, and its data in the cache or a remote."
        ) from None
    return results.as_study(results.verify(stored, name), name)


def _tokenizer_remarks(old: Study, new: Study) -> Iterator[Remark]:
    earlier = {tokenizer.name: tokenizer for tokenizer in old.tokenizers}
    for tokenizer in new.tokenizers:
        before = earlier.pop(tokenizer.name, None)
        known = before.causes if before else {}
        for id in tokenizer.new_causes:
            if id not in known:
                yield True, f"{tokenizer.name}: new cause {id}: {tokenizer.causes[id]}"
        yield from (
            (False, f"{tokenizer.name}: {id} was not seen again")
            for id in known
            if id not in tokenizer.causes
        )
        totals = {t.results["check"]["total"] for t in (before, tokenizer) if t and "check" in t.results}
        if (
            before
            and "check" in before.results
            and len(totals) == 1
            and tokenizer.mismatches > before.mismatches
        ):
            accepted = tokenizer.status == "accepted" and set(tokenizer.causes) - set(known)
            yield (
                not accepted,
                f"{tokenizer.name}: {tokenizer.mismatches} reference cases differ, up from {before.mismatches}",
            )
    yield from ((False, f"{name}: no longer checked") for name in earlier)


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


def _cells(subject: Subject) -> dict[tuple[str, str], Record]:
    return {
        (result["benchmark"], cell["id"]): cell for result in subject.benchmarks for cell in result["cells"]
    }


def _soundness(name: str, cell: Record, before: Record | None) -> Iterator[Remark]:
    if cell["status"] != "ok":
        if before and before["status"] == "ok":
            yield True, f"{name}: ran before, now {cell['status']}: {cell['reason']}"
    elif cell["quality"]["verdict"] == "fail":
        was_failing = bool(before and before.get("quality", {}).get("verdict") == "fail")
        yield True, f"{name}: {'still ' * was_failing}fails quality: {cell['quality']['reason']}"
    elif before and placement.ran_as_asked(before) and not placement.ran_as_asked(cell):
        yield True, f"{name}: now runs mostly on the CPU"


def compare(old_record: Record, new_record: Record, threshold: float, noise: float) -> Record:
    old, new = Study(old_record), Study(new_record)
    remarks = list(_tokenizer_remarks(old, new))
    remarks += [(True, f"no result for {' '.join(map(str, job.values()))}") for job in new_record["missing"]]
    earlier = {(subject.model, subject.machine["id"], subject.target): subject for subject in old.subjects}
    timed, examined, refused = [], 0, False
    for subject in new.subjects:
        twin = earlier.get((subject.model, subject.machine["id"], subject.target))
        if not twin:
            others = ", ".join(
                dict.fromkeys(s.machine["name"] for s in old.subjects if s.model == subject.model)
            )
            why = (
                f"OLD was measured on a different machine ({others})"
                if others
                else "OLD does not have this model"
            )
            remarks.append((False, f"{subject.name}: speed is not judged, because {why}"))
            refused |= bool(others)
        old_cells = _cells(twin) if twin else {}
        for key, cell in _cells(subject).items():
            name, before = (
                f"{subject.model}, {key[0]}: {new.label(cell)}; {work_label(cell)}",
                old_cells.get(key),
            )
            remarks += _soundness(name, cell, before)
            examined += cell["status"] == "ok"
            if before and before["status"] == cell["status"] == "ok" and cell["device"] != placement.LOOPBACK:
                timed.append((name, before, cell))
    for name, earlier_cell, cell in timed:
        ratio, at_best = slowdown(earlier_cell, cell, noise, len(timed))
        if ratio < 1 - threshold:
            doubt = "" if at_best < 1 else ", which the noise between runs could explain"
            remarks.append(
                (at_best < 1, f"{name}: {ratio:.2f}× its earlier speed (at best {at_best:.2f}×){doubt}")
            )
    if not new.tokenizers and not examined and not any(bad for bad, _ in remarks):
        raise EdgeproofError(
            "NEW holds no tokenizer result and no measured cell, so there is nothing to judge."
        )
    return {
        "compared": len(new.tokenizers) + examined,
        "speed_cells_judged": len(timed),
        "different_machines": refused,
        "regressions": [text for bad, text in remarks if bad],
        "notes": [text for bad, text in remarks if not bad],
    }
