"""The evidence for each of the study's claims."""

from collections import Counter
from collections.abc import Iterator, Sequence

from edgeproof.report import figures
from edgeproof.report.document import Block, Figure, Row, Section, Table
from edgeproof.report.pairs import RATIO_FORMATS, ratio_columns
from edgeproof.report.speed_figures import MAX_ROWS
from edgeproof.verdicts.claims import ClaimVerdict
from edgeproof.verdicts.study import Study
from edgeproof.wording import plural

TITLE = "Claims"


def _rows(judged: ClaimVerdict, names_subject: bool) -> Iterator[Row]:
    if not judged.evidence:
        yield {"claim": judged.claim.text, "verdict": judged.verdict, "reason": judged.reason}
    for each in judged.evidence:
        yield {
            "claim": judged.claim.text,
            "verdict": each.verdict,
            "comparison": each.comparison,
            **ratio_columns(each.ratio),
            "measured": each.subject if names_subject else None,
            "reason": judged.reason if each is judged.deciding else None,
        }


def _figure(study: Study, claims: Sequence[ClaimVerdict]) -> Iterator[Figure]:
    style = figures.numbered_style("", 0)
    rows = [
        (f"{judged.claim.text}\n{deciding.ratio.ratio:.2f}×: {judged.verdict}", style, deciding.ratio)
        for judged in claims
        if (deciding := judged.deciding)
    ]
    if rows:
        svg = figures.ratios(rows[:MAX_ROWS])
        caption = "The comparison that decides each claim, with its 95% interval."
        yield Figure("What was measured for each claim", svg, caption, study.benchmarks)


def section(study: Study, claims: Sequence[ClaimVerdict]) -> Section:
    if not claims:
        return Section(TITLE)
    counts = Counter(judged.verdict for judged in claims)
    outcomes = ", ".join(
        f"{count} {'is' if count == 1 else 'are'} {verdict}" for verdict, count in counts.items()
    )
    rows = [row for judged in claims for row in _rows(judged, names_subject=len(study.subjects) > 1)]
    table = Table.of("claims", "The evidence for each claim", rows, folded=False, **RATIO_FORMATS)
    blocks: list[Block] = [*_figure(study, claims), table.showing(len(rows))]
    return Section(TITLE, f"Of {plural(len(claims), 'claim')}, {outcomes}.", blocks)
