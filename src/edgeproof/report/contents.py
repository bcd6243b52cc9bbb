"""What the report holds, in order: the cards of the first screen, the sections, and the glossary."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from edgeproof.report import (
    claims_section,
    comparison_sections,
    imported_section,
    outdated_section,
    provenance_section,
    quality_section,
    rates_section,
    ship_section,
    tokenizer_section,
)
from edgeproof.report.benchmarks import Benchmarks
from edgeproof.report.document import OUT_OF_DATE, Card, Section, Table, Verdict
from edgeproof.results.study import MissingJob
from edgeproof.verdicts import placement
from edgeproof.verdicts.claims import ClaimVerdict
from edgeproof.verdicts.outdated import has_outdated_result, missing_jobs
from edgeproof.verdicts.study import Study
from edgeproof.wording import plural, sentence
from edgeproof.wording.labels import place

# When one of these jobs has no result, the card "What to ship" says so.
_SHIPPING_JOBS = ("recommend", "tune", "upgrade", "workload")

_TOKENIZER_TERMS = {
    "reference, candidate": "The reference is the model's original tokenizer. The candidate is the one under test.",
    "hunt": "A search through generated inputs for any on which the reference and the candidate disagree.",
    "cause": "One fault of the candidate. It is confirmed by changing a copy of the reference until the copy gives "
    "the candidate's answers.",
    "ordinary text": "Built-in everyday sentences in many languages. Most other inputs are made to be difficult.",
}
_SPEED_TERMS = {
    "NPU, HTP": "An NPU is a chip's unit for neural networks. The HTP, or Hexagon Tensor Processor, is Qualcomm's.",
    "prefill, decode": "Prefill reads the prompt in a batch. Decode writes the reply one token at a time.",
    "KV cache": "What the model keeps of each earlier token. F16 uses 16 bits for each value, and q8_0 about 8.",
    "depth": "How many tokens are in the KV cache already.",
    "cell": "One configuration doing one kind of work, such as decode at one depth.",
    "placement": "Where the work really ran. A rate counts for a device only if at least half of the work ran there.",
    "split, handoff": "A split runs prefill on a device and decode on the CPU. The handoff copies the KV cache "
    "between them.",
}
_MEASUREMENT_TERMS = {
    "ratio, low, high": "One speed divided by another, with its 95% interval. The two cells take turns in one run, so "
    "a change in the machine's speed affects both equally. A verdict uses a wider interval, which allows for the "
    "number of comparisons.",
    "KL divergence": "How far the probabilities of the next token are from a reference's, in nats. 0 means identical.",
    "perplexity": "How poorly the model predicts a text. Lower is better.",
}
_IMPORT_TERMS = {
    "imported ratio": "The speed of one run divided by that of another in the same file. It has no interval, because "
    "each was run only once."
}


class Contents(NamedTuple):
    cards: list[Card]
    sections: list[Section]
    terms: dict[str, str]  # The glossary.


def _terms(studies: list[Study]) -> dict[str, str]:
    """Only the terms that these results need."""
    terms: dict[str, str] = {}
    if any(study.subjects or study.imports or study.preflights for study in studies):
        terms |= _SPEED_TERMS
    if any(study.subjects for study in studies):
        terms |= _MEASUREMENT_TERMS
    if any(study.imports for study in studies):
        terms |= _IMPORT_TERMS
    if any(study.tokenizers for study in studies):
        terms |= _TOKENIZER_TERMS
    return terms


def _missing_job_line(job: MissingJob, study: Study) -> Verdict:
    badge = OUT_OF_DATE if has_outdated_result(job, study.record) else "not run"
    return Verdict(badge, job.name, sentence(job.reason))


def _gaps(study: Study) -> Iterator[Verdict]:
    """The cells, jobs and checks that gave no evidence."""
    benchmarks = [result for subject in study.subjects for result in subject.benchmarks]
    measured = [cell for result in benchmarks for cell in result.measured]
    unmeasured = Counter(
        (cell.status, cell.configuration.device, cell.reason)
        for result in benchmarks
        for cell in result.unmeasured
    )
    for (status, device, reason), count in sorted(unmeasured.items(), key=lambda item: item[0][0]):
        yield Verdict(status, f"{plural(count, 'cell')} on {device}", sentence(reason))
    misplaced = Counter(place(cell.configuration) for cell in measured if not placement.ran_as_asked(cell))
    for where, count in misplaced.items():
        detail = "The work ran mostly on the CPU, so it does not count for the device."
        yield Verdict("partial", f"{plural(count, 'cell')} of {where}", detail)
    for job in missing_jobs(study.record):
        # The others are on the cards for what to ship and for what is out of date.
        if job.kind not in _SHIPPING_JOBS and not has_outdated_result(job, study.record):
            yield _missing_job_line(job, study)
    unscored = Counter(str(cell.quality.reason) for cell in measured if cell.quality.verdict == "unknown")
    for reason, count in unscored.items():
        yield Verdict("not checked", f"The quality of {plural(count, 'cell')}", sentence(reason))
    for tokenizer in study.tokenizers:
        if tokenizer.lacks_segment_ids:
            yield Verdict("not checked", f"Segment ids of {tokenizer.name}")
    finished = (
        each for each in study.tokenizers if "check" not in each.missing and "hunt" not in each.missing
    )
    if unhunted := [each.name for each in finished if not each.hunt]:
        yield Verdict("not hunted", ", ".join(unhunted), "Checked only on a fixed list of inputs.")


def _not_measured(study: Study) -> list[Verdict]:
    if gaps := list(_gaps(study)):
        return gaps
    if missing_jobs(study.record):
        return []
    if not study.record.results:
        return [Verdict("none", "Nothing was asked for.")]
    if study.subjects or study.tokenizers:
        return [Verdict("none", "Everything that was asked for ran.")]
    return []


def _cards(study: Study, findings: list[Verdict], claims: Sequence[ClaimVerdict]) -> list[Card]:
    """Only the cards that have something to say."""
    to_ship = ship_section.verdicts(study)
    to_ship += [
        _missing_job_line(job, study) for job in missing_jobs(study.record) if job.kind in _SHIPPING_JOBS
    ]
    claim_lines = [Verdict(each.verdict, each.claim.text, sentence(each.reason)) for each in claims]
    cards = [
        Card("What to ship", ship_section.TITLE, to_ship, is_wide=True),
        Card("What was found", "", findings, is_wide=True),
        Card("Which tokenizers are safe", tokenizer_section.TITLE, tokenizer_section.verdicts(study)),
        Card("Which claims held", claims_section.TITLE, claim_lines),
        Card("What was not measured", "", _not_measured(study)),
    ]
    return [card for card in cards if card.verdicts]


def _answer_lines(badge: str, sections: list[Section]) -> list[Verdict]:
    return [Verdict(badge, each.title, each.answer, each.title) for each in sections if each.answer]


def _without_empty_blocks(sections: list[Section]) -> list[Section]:
    """Drops the tables that have no rows, and then the sections that have nothing left."""
    for section in sections:
        section.blocks = [
            block for block in section.blocks if not (isinstance(block, Table) and block.frame.empty)
        ]
        section.parts = _without_empty_blocks(section.parts)
    return [section for section in sections if section.answer or section.blocks or section.parts]


def contents(study: Study, claims: Sequence[ClaimVerdict]) -> Contents:
    benchmarks, outdated = Benchmarks(study), outdated_section.results(study)
    htp, htp_line = comparison_sections.htp(benchmarks)
    kv, settings = comparison_sections.kv_cache(benchmarks), comparison_sections.other_settings(benchmarks)
    rates, imported = rates_section.section(benchmarks), imported_section.section(study)
    sections = [
        ship_section.section(benchmarks),
        htp,
        kv,
        settings,
        claims_section.section(study, claims),
        tokenizer_section.section(study),
        imported,
        quality_section.section(study),
        rates,
        provenance_section.section(study),
        outdated_section.section(study, outdated),
    ]

    findings = quality_section.verdicts(study)
    if htp_line:
        findings.append(htp_line)
    if htp_line or any(subject.recommendation for subject in study.subjects):
        findings += _answer_lines("measured", [kv])
    else:  # The first screen would say nothing about speed, so it takes the first answer that there is.
        findings += _answer_lines("measured", [kv, settings, rates])[:1]
    findings += _answer_lines("imported", [imported])

    cards = _cards(study, findings, claims)
    if outdated:
        has_current_results = len(outdated) < len(study.record.results)
        cards.insert(1 if has_current_results else 0, outdated_section.card(study, outdated))
    terms = _terms([study, *(each.study for each in outdated)])
    return Contents(cards, _without_empty_blocks(sections), terms)
