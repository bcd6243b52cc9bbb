"""The report's first screen and its sections, in their order."""

from typing import NamedTuple

from edgeproof.report import (
    claims_section,
    htp_section,
    imported_section,
    kv_section,
    outdated_section,
    provenance_section,
    quality_section,
    rates_section,
    settings_section,
    ship_section,
    summary,
    tokenizer_section,
)
from edgeproof.report.benchmarks import Benchmarks
from edgeproof.report.document import Card, Section, Table, Verdict
from edgeproof.report.terms import terms
from edgeproof.verdicts import claims
from edgeproof.verdicts.study import Study


class Contents(NamedTuple):
    cards: list[Card]
    sections: list[Section]
    terms: dict[str, str]


def _without_empties(sections: list[Section]) -> list[Section]:
    for section in sections:
        section.blocks = [
            block for block in section.blocks if not (isinstance(block, Table) and block.frame.empty)
        ]
        section.parts = _without_empties(section.parts)
    return [section for section in sections if section.answer or section.blocks or section.parts]


def contents(study: Study, rulings: list[claims.Ruling]) -> Contents:
    outdated = outdated_section.results(study)
    benchmarks = Benchmarks(study)
    htp, htp_verdict = htp_section.section(benchmarks)
    kv, settings = kv_section.section(benchmarks), settings_section.section(benchmarks)
    rates, imported = rates_section.section(benchmarks), imported_section.section(study)
    answered = [section for section in (kv, settings, rates) if section.answer]
    has_its_own_lead = any(subject.recommendation for subject in study.subjects) or htp_verdict
    leading = [kv] * bool(kv.answer) if has_its_own_lead else answered[:1]
    findings = [
        *quality_section.verdicts(study),
        *filter(None, [htp_verdict]),
        *(Verdict("measured", each.title, each.answer, each.title) for each in leading),
        *([Verdict("imported", imported.title, imported.answer, imported.title)] if imported.answer else []),
    ]
    sections = [
        ship_section.section(benchmarks),
        htp,
        kv,
        settings,
        claims_section.section(study, rulings),
        tokenizer_section.section(study),
        imported,
        quality_section.section(study),
        rates,
        provenance_section.section(study),
        outdated_section.section(study, outdated),
    ]
    cards = summary.cards(study, findings, rulings)
    if outdated:
        has_current_results = len(outdated) < len(study.record.results)
        cards.insert(len(cards) if has_current_results else 0, outdated_section.card(study, outdated))
    return Contents(cards, _without_empties(sections), terms([study, *(each.study for each in outdated)]))
