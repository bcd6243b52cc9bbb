"""The first screen: what to ship, which tokenizers are safe, which claims held, what was not measured."""

from collections import Counter
from collections.abc import Iterator, Sequence

from edgeproof.report import claims_section, ship_section, tokenizer_section
from edgeproof.report.document import OUT_OF_DATE, Card, Verdict
from edgeproof.verdicts import placement
from edgeproof.verdicts.claims import Ruling
from edgeproof.verdicts.outdated import has_outdated_result, missing_jobs
from edgeproof.verdicts.study import Study
from edgeproof.wording import plural, sentence
from edgeproof.wording.labels import place

_DECIDING_JOBS = ("recommend", "tune", "upgrade", "workload")


def _not_run(study: Study, deciding: bool) -> list[Verdict]:
    jobs = (job for job in missing_jobs(study.record) if (job.kind in _DECIDING_JOBS) == deciding)
    return [
        Verdict(
            OUT_OF_DATE if has_outdated_result(job, study.record) else "not run",
            job.name,
            sentence(job.reason),
        )
        for job in jobs
    ]


def _gaps(study: Study) -> Iterator[Verdict]:
    cells = [cell for subject in study.subjects for result in subject.benchmarks for cell in result.cells]
    absent = Counter((c.status, c.configuration.device, c.reason) for c in cells if c.status != "ok")
    for (status, device, reason), count in sorted(absent.items(), key=lambda item: item[0][0]):
        yield Verdict(status, f"{plural(count, 'cell')} on {device}", sentence(reason))
    misplaced = Counter(
        place(c.configuration) for c in cells if c.status == "ok" and not placement.ran_as_asked(c)
    )
    for where, count in misplaced.items():
        yield Verdict(
            "partial", f"{plural(count, 'cell')} of {where}", "Ran mostly on the CPU, and not counted."
        )
    # Outdated results have a card of their own.
    yield from (line for line in _not_run(study, deciding=False) if line.badge != OUT_OF_DATE)
    ran = [cell for cell in cells if cell.status == "ok"]
    unknown = Counter(str(c.quality.reason) for c in ran if c.quality.verdict == "unknown")
    for reason, count in unknown.items():
        yield Verdict("not checked", f"The quality of {plural(count, 'cell')}", sentence(reason))
    for tokenizer in study.tokenizers:
        if tokenizer.lacks_segment_ids:
            yield Verdict("not checked", f"Segment ids of {tokenizer.name}")
    if unhunted := [
        tokenizer.name
        for tokenizer in study.tokenizers
        if not tokenizer.hunt and "hunt" not in tokenizer.missing
    ]:
        yield Verdict("not hunted", ", ".join(unhunted), "Checked on a fixed list only.")


def cards(study: Study, findings: list[Verdict], rulings: Sequence[Ruling]) -> list[Card]:
    """Only those for which the study has something."""
    gaps = list(_gaps(study))
    if not study.record.results and not study.record.missing:
        gaps = [Verdict("none", "Nothing was asked for.")]
    elif not gaps and not missing_jobs(study.record) and (study.subjects or study.tokenizers):
        gaps = [Verdict("none", "Everything that was asked for ran.")]
    found = [
        Card(
            "What to ship",
            ship_section.TITLE,
            ship_section.verdicts(study) + _not_run(study, deciding=True),
            True,
        ),
        Card("What was found", "", findings, True),
        Card("Which tokenizers are safe", tokenizer_section.TITLE, tokenizer_section.verdicts(study)),
        Card(
            "Which claims held",
            claims_section.TITLE,
            [Verdict(r.verdict, r.claim.text, sentence(r.reason)) for r in rulings],
        ),
        Card("What was not measured", "", gaps),
    ]
    return [card for card in found if card.verdicts]
