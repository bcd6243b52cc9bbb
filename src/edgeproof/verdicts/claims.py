"""Holding users' claims against the measurements."""

from collections.abc import Iterator
from typing import NamedTuple

from edgeproof.system.files import Record
from edgeproof.verdicts import placement
from edgeproof.verdicts.study import Study, Subject, compared, reverse
from edgeproof.wording.labels import contrast, labeller, work_label

CONFIRMED, REFUTED, INCONCLUSIVE, NOT_MEASURABLE = (
    "confirmed",
    "refuted",
    "inconclusive",
    "not measurable here",
)
_CONFIRMING = {
    "faster": ["faster"],
    "slower": ["slower"],
    "equivalent": ["equivalent"],
    "best": ["faster", "equivalent"],
}


class Ruling(NamedTuple):
    claim: Record
    verdict: str
    reason: str
    evidence: list[Record]


def _matches(selector: Record, cell: Record, subject: Subject) -> bool:
    facts = cell | {"model": subject.model, "target": subject.target}
    every_core = {
        key: subject.machine["cores"] for key in ("threads", "prefill_threads") if selector.get(key) == 0
    }
    return all(
        str(facts[key]).lower() == str(value).lower() for key, value in (selector | every_core).items()
    )


def _named_devices(claim: Record) -> list[str | None]:
    return [claim[part].get("device") for part in ("subject", "against", "where")]


def _obstacle(claim: Record, cell: Record) -> str | None:
    if cell["status"] != "ok":
        return str(cell["reason"])
    if cell["device"] == placement.LOOPBACK and placement.LOOPBACK not in _named_devices(claim):
        return "only rpc-loopback ran, and it says nothing about a real device"
    if not placement.ran_as_asked(cell):
        return f"the cell on {cell['device']} ran mostly on the CPU"
    return "the configuration fails quality" if cell["quality"]["verdict"] == "fail" else None


def _outcome(claim: Record, comparison: Record) -> str:
    if "ratio" in claim:
        least, most = claim["ratio"] - claim["tolerance"], claim["ratio"] + claim["tolerance"]
        low, high = comparison["verdict_low"], comparison["verdict_high"]
        if least <= low and high <= most:
            return CONFIRMED
        return REFUTED if high < least or low > most else INCONCLUSIVE
    if comparison["verdict"] == "inconclusive":
        return INCONCLUSIVE
    return CONFIRMED if comparison["verdict"] in _CONFIRMING[claim["expect"]] else REFUTED


def _evidence(claim: Record, subject: Subject, result: Record) -> Iterator[Record]:
    label = labeller(result["cells"])
    for comparison, a, b in compared(result):
        for this, that, seen in ((b, a, comparison), (a, b, reverse(comparison))):
            is_subject = _matches(claim["where"] | claim["subject"], this, subject)
            is_rival = _matches(claim["where"] | claim["against"], that, subject) and not _matches(
                claim["subject"], that, subject
            )
            if is_subject and is_rival and not (_obstacle(claim, this) or _obstacle(claim, that)):
                crowded = max(this["threads"], that["threads"]) > subject.machine["cores"]
                yield {
                    "claim": claim["text"],
                    "verdict": _outcome(claim, seen),
                    "comparison": f"{contrast(label, this, that)}; {work_label(this)}",
                    **{key: seen[key] for key in ("ratio", "low", "high")},
                    "measured": subject.name,
                    "caveat": f"only {subject.machine['cores']} cores here" if crowded else None,
                }


def _gaps(claim: Record, study: Study) -> Iterator[str]:
    """What the claim covers and has no evidence for. An absent device or an invalid setting is no such gap."""
    for job in (job for job in study.record["missing"] if job["kind"] == "bench"):
        if all(job[key] == claim["where"].get(key, job[key]) for key in ("model", "target")):
            yield f"the benchmark {job['benchmark']} has no result"
    for subject in study.subjects:
        for cell in (cell for result in subject.benchmarks for cell in result["cells"]):
            sides = (claim["where"] | claim[side] for side in ("subject", "against"))
            is_covered = any(_matches(selector, cell, subject) for selector in sides)
            if is_covered and cell["status"] == "failed":
                yield f"a cell that it covers failed: {cell['reason']}"
            is_subject = cell["status"] == "ok" and _matches(claim["where"] | claim["subject"], cell, subject)
            if is_subject and cell["device"] != placement.LOOPBACK and (obstacle := _obstacle(claim, cell)):
                yield f"elsewhere {obstacle}"


def ratio_text(row: Record) -> str:
    return f"{row['ratio']:.2f}× ({row['low']:.2f} to {row['high']:.2f})"


def judge(claim: Record, study: Study) -> Ruling:
    """One counter-example refutes a claim. To confirm it, every matching comparison must."""
    benchmarks = [(subject, result) for subject in study.subjects for result in subject.benchmarks]
    evidence = [row for subject, result in benchmarks for row in _evidence(claim, subject, result)]
    if not evidence:
        cells = (
            c
            for subject, r in benchmarks
            for c in r["cells"]
            if _matches(claim["where"] | claim["subject"], c, subject)
        )
        reason = next(
            filter(None, (_obstacle(claim, cell) for cell in cells)), "no benchmark makes this comparison"
        )
        return Ruling(claim, NOT_MEASURABLE, reason, [])
    verdict = next(
        v for v in (REFUTED, INCONCLUSIVE, CONFIRMED) if any(row["verdict"] == v for row in evidence)
    )
    deciding = [row for row in evidence if row["verdict"] == verdict]
    reason = f"measured {ratio_text(deciding[0])}"
    reason += f", in {len(deciding)} of {len(evidence)} comparisons" if len(evidence) > 1 else ""
    if verdict == CONFIRMED and (gap := next(_gaps(claim, study), None)):
        return Ruling(claim, INCONCLUSIVE, f"{reason}, but {gap}", evidence)
    return Ruling(
        claim, verdict, reason + (f"; {deciding[0]['caveat']}" if deciding[0]["caveat"] else ""), evidence
    )
