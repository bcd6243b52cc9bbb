"""Holding users' claims against the measurements."""

from collections.abc import Iterator
from typing import NamedTuple

from edgeproof.config.axes import ALL_CORES
from edgeproof.config.schema import Claim, Selector
from edgeproof.results.bench import (
    AnyCell,
    BenchResult,
    Ratio,
)
from edgeproof.verdicts import placement
from edgeproof.verdicts.benchmark import is_crowded, most_threads
from edgeproof.verdicts.outdated import has_outdated_result, missing_jobs
from edgeproof.verdicts.study import Study, Subject
from edgeproof.wording import plural
from edgeproof.wording.labels import Labeller, work_label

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


class Exhibit(NamedTuple):
    """One comparison that bears on a claim."""

    verdict: str
    comparison: str
    ratio: Ratio
    measured: str


class Ruling(NamedTuple):
    claim: Claim
    verdict: str
    reason: str
    evidence: list[Exhibit]
    deciding: Exhibit | None = None


def _matches(cell: AnyCell, subject: Subject, *selectors: Selector) -> bool:
    """A later selector overrides an earlier one."""
    wanted = {key: value for selector in selectors for key, value in selector.given().items()}
    wanted |= {
        key: subject.all_threads for key in ("threads", "prefill_threads") if wanted.get(key) == ALL_CORES
    }
    facts = vars(cell.configuration) | vars(cell.work) | {"model": subject.model, "target": subject.target}
    return all(str(facts[key]).lower() == str(value).lower() for key, value in wanted.items())


def _obstacle(claim: Claim, subject: Subject, cell: AnyCell) -> str | None:
    if cell.status != "ok":
        return cell.reason
    if is_crowded(cell, cores := subject.machine.cores):
        return f"{most_threads(cell)} threads need more than the {plural(cores, 'core')} of this machine"
    named_devices = [
        selector.given().get("device") for selector in (claim.subject, claim.against, claim.where)
    ]
    if placement.is_loopback(cell) and placement.LOOPBACK not in named_devices:
        return "only rpc-loopback ran, and it says nothing about a real device"
    if not placement.ran_as_asked(cell):
        return f"the cell on {cell.configuration.device} ran mostly on the CPU"
    return "the configuration fails quality" if cell.quality.verdict == "fail" else None


def _outcome(claim: Claim, seen: Ratio) -> str:
    if claim.ratio:
        least, most = claim.ratio - claim.tolerance, claim.ratio + claim.tolerance
        if least <= seen.verdict_low and seen.verdict_high <= most:
            return CONFIRMED
        return REFUTED if seen.verdict_high < least or seen.verdict_low > most else INCONCLUSIVE
    if seen.verdict == "inconclusive":
        return INCONCLUSIVE
    return CONFIRMED if seen.verdict in _CONFIRMING[str(claim.expect)] else REFUTED


def _evidence(claim: Claim, subject: Subject, result: BenchResult) -> Iterator[Exhibit]:
    label = Labeller(result.cells)
    for comparison, a, b in result.compared():
        for this, that, seen in ((b, a, comparison), (a, b, comparison.reversed())):
            is_subject = _matches(this, subject, claim.where, claim.subject)
            is_rival = _matches(that, subject, claim.where, claim.against) and not _matches(
                that, subject, claim.subject
            )
            if is_subject and is_rival and not any(_obstacle(claim, subject, cell) for cell in (this, that)):
                text = f"{label.contrast(this, that)}; {work_label(this.work)}"
                yield Exhibit(_outcome(claim, seen), text, seen, subject.name)


def _cells(study: Study, *selectors: Selector) -> Iterator[tuple[Subject, AnyCell]]:
    for subject in study.subjects:
        cells = (cell for result in subject.benchmarks for cell in result.cells)
        yield from ((subject, cell) for cell in cells if _matches(cell, subject, *selectors))


def _missing_benchmarks(claim: Claim, study: Study) -> Iterator[str]:
    for job in missing_jobs(study.record):
        if (
            job.kind == "bench"
            and claim.where.model in (None, job.model)
            and claim.where.target in (None, job.target)
        ):
            state = "is out of date" if has_outdated_result(job, study.record) else "has no result"
            yield f"the benchmark {job.benchmark} {state}"


def _why_no_evidence(claim: Claim, study: Study) -> str:
    for subject, cell in _cells(study, claim.where, claim.subject):
        if obstacle := _obstacle(claim, subject, cell):
            return obstacle
    missing = list(_missing_benchmarks(claim, study))
    if len(missing) > 1:
        return (
            f"no current result makes this comparison; {len(missing)} benchmarks are missing or out of date"
        )
    if missing:
        return f"no current result makes this comparison; {missing[0]}"
    return "no benchmark makes this comparison"


def _gaps(claim: Claim, study: Study) -> Iterator[str]:
    """What the claim covers and has no evidence for. An absent device or an invalid setting is no such gap."""
    yield from _missing_benchmarks(claim, study)
    for side in (claim.subject, claim.against):
        failed = (cell for _, cell in _cells(study, claim.where, side) if cell.status == "failed")
        yield from (f"a cell that it covers failed: {cell.reason}" for cell in failed)
    for subject, cell in _cells(study, claim.where, claim.subject):
        is_real = (
            cell.status == "ok"
            and not placement.is_loopback(cell)
            and not is_crowded(cell, subject.machine.cores)
        )
        if is_real and (obstacle := _obstacle(claim, subject, cell)):
            yield f"elsewhere {obstacle}"


def judge(claim: Claim, study: Study) -> Ruling:
    """One counter-example refutes a claim. To confirm it, every matching comparison must."""
    evidence = [
        each
        for subject in study.subjects
        for result in subject.benchmarks
        for each in _evidence(claim, subject, result)
    ]
    if not evidence:
        return Ruling(claim, NOT_MEASURABLE, _why_no_evidence(claim, study), [])
    verdict = min((each.verdict for each in evidence), key=(REFUTED, INCONCLUSIVE, CONFIRMED).index)
    deciding = [each for each in evidence if each.verdict == verdict]
    seen = deciding[0].ratio
    reason = f"measured {seen.ratio:.2f}× ({seen.low:.2f} to {seen.high:.2f})"
    reason += f", in {len(deciding)} of {len(evidence)} comparisons" if len(evidence) > 1 else ""
    if verdict == CONFIRMED and (gap := next(_gaps(claim, study), None)):
        return Ruling(claim, INCONCLUSIVE, f"{reason}, but {gap}", evidence, deciding[0])
    return Ruling(claim, verdict, reason, evidence, deciding[0])
