"""What got worse between two studies, and what could not be compared."""

from collections.abc import Iterator

from edgeproof.errors import EdgeproofError
from edgeproof.results.study import CompareResult, StudyResult
from edgeproof.verdicts import claims, placement
from edgeproof.verdicts.compare.cells import (
    Counterparts,
    quality_remarks,
    soundness_remarks,
    speed_remarks,
    visible_slowdown,
)
from edgeproof.verdicts.compare.matching import located_cells, match
from edgeproof.verdicts.compare.remark import Remark
from edgeproof.verdicts.compare.tokenizers import tokenizer_remarks
from edgeproof.verdicts.outdated import job_of, missing_jobs
from edgeproof.verdicts.study import Study

QUALITY_THRESHOLD = 0.02


def _study_remarks(old: Study, new: Study) -> Iterator[Remark]:
    for job in missing_jobs(new.record):
        yield Remark("regression", f"{job.name}: {job.reason}")
    for job in map(job_of, old.record.outdated_results):
        yield Remark("note", f"{job.name}: OLD's result was not used, because it {job.reason}")
    for claim in new.record.claims:
        ruling = claims.judge(claim, new)
        if ruling.verdict == claims.REFUTED != claims.judge(claim, old).verdict:
            yield Remark("regression", f"the claim '{claim.text}' is now refuted: {ruling.reason}")
    had_winner = {
        subject.model for subject in old.subjects if subject.recommendation and subject.recommendation.winner
    }
    for subject in new.subjects:
        if subject.model in had_winner and subject.recommendation and not subject.recommendation.winner:
            yield Remark("regression", f"{subject.name}: there is nothing to ship any more")


def compare(
    old_record: StudyResult,
    new_record: StudyResult,
    threshold: float,
    noise: float,
    quality_threshold: float = QUALITY_THRESHOLD,
) -> CompareResult:
    old, new = Study(old_record), Study(new_record)
    old_cells, new_cells = located_cells(old), located_cells(new)
    earlier = match(old_cells, new_cells)
    pairs = [
        Counterparts(before, after, before.cell, after.cell)
        for after, before in earlier.items()
        if before.cell.status == "ok" and after.cell.status == "ok"
    ]
    timed = [pair for pair in pairs if not placement.is_loopback(pair.new)]
    judged = sum(pair.is_on_one_machine for pair in timed)
    remarks = [*tokenizer_remarks(old, new), *_study_remarks(old, new)]
    remarks += [remark for pair in timed for remark in speed_remarks(pair, threshold, noise, judged)]
    remarks += [remark for after in new_cells for remark in soundness_remarks(earlier.get(after), after)]
    remarks += [remark for pair in pairs for remark in quality_remarks(pair, quality_threshold)]
    visible = [
        visible_slowdown(pair.old, pair.new, threshold, noise, judged)
        for pair in timed
        if pair.is_on_one_machine
    ]
    taken = set(earlier.values())
    lost = (before for before in old_cells if before not in taken and before.cell.status == "ok")
    remarks += [Remark("unmatched", f"{before.name}: no cell of NEW matches it") for before in lost]

    def texts(kind: str) -> list[str]:
        return list(dict.fromkeys(remark.text for remark in remarks if remark.kind == kind))

    examined = sum(tokenizer.has_compared_ids for tokenizer in new.tokenizers)
    examined += sum(after.cell.status == "ok" for after in new_cells)
    if not examined and not texts("regression"):
        raise EdgeproofError("NEW holds no compared ids and no measured cell, so there is nothing to judge.")
    if not any(t.has_compared_ids for t in old.tokenizers) and not any(
        c.cell.status == "ok" for c in old_cells
    ):
        remarks.append(Remark("unmatched", "OLD holds no compared ids and no measured cell"))
    return CompareResult(
        compared=examined,
        speed_cells_judged=judged,
        visible_slowdown=max(visible, default=None),
        different_machines=judged < len(timed),
        regressions=texts("regression"),
        unmatched=texts("unmatched"),
        notes=texts("note"),
    )
