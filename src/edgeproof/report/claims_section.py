"""The evidence for each of the study's claims."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from edgeproof.report import figures
from edgeproof.report.benchmarks import Benchmarks
from edgeproof.report.decisions import Decision
from edgeproof.report.document import Block, Card, Figure, Line, Row, Section, Table, anchor
from edgeproof.report.pairs import RATIO_FORMATS, ratio_columns
from edgeproof.report.speed_figures import MAX_ROWS
from edgeproof.verdicts.claims import REFUTED, ClaimVerdict
from edgeproof.verdicts.study import Study
from edgeproof.wording import plural, sentence

TITLE = "Claims"


def _anchor(judged: ClaimVerdict) -> str:
    return anchor("claims", judged.claim.text)


def _is_about(judged: ClaimVerdict, decision: Decision) -> bool:
    """Whether the claim's subject is the side of this decision that the recommended settings use."""
    named = judged.claim.subject.given().items()
    is_same_subject = bool(judged.deciding and judged.deciding.subject == decision.subject.name)
    return is_same_subject and not named.isdisjoint(decision.recommended.items())


def _reason(benchmarks: Benchmarks, judged: ClaimVerdict) -> str:
    """If the recommended settings use what a refuted claim is about, this also says why."""
    reason = sentence(judged.reason)
    if judged.verdict != REFUTED:
        return reason
    related = (each.why_recommended for each in benchmarks.decisions if _is_about(judged, each))
    return f"{reason} {next(related, '')}".rstrip()


def card(benchmarks: Benchmarks, claims: Sequence[ClaimVerdict]) -> Card:
    lines = [Line(each.verdict, each.claim.text, _reason(benchmarks, each), _anchor(each)) for each in claims]
    return Card("Which claims held", lines)


def _rows(benchmarks: Benchmarks, judged: ClaimVerdict) -> Iterator[Row]:
    reason, names_subject = _reason(benchmarks, judged), len(benchmarks.study.subjects) > 1
    if not judged.evidence:
        yield {"claim": judged.claim.text, "verdict": judged.verdict, "reason": reason}
    for each in judged.evidence:
        yield {
            "claim": judged.claim.text,
            "verdict": each.verdict,
            "comparison": each.comparison,
            **ratio_columns(each.ratio),
            "measured": each.subject if names_subject else None,
            "reason": reason if each is judged.deciding else None,
        }


def _claimed(judged: ClaimVerdict) -> str:
    return f"{judged.claim.ratio:.2f}×" if judged.claim.ratio else str(judged.claim.expect)


def _figure(study: Study, claims: Sequence[ClaimVerdict]) -> Iterator[Figure]:
    style = figures.numbered_style("", 0)
    rows = [
        (
            f"{judged.claim.text}\n{judged.verdict}: claimed {_claimed(judged)}, measured {deciding.ratio.ratio:.2f}×",
            style,
            deciding.ratio,
        )
        for judged in claims
        if (deciding := judged.deciding)
    ]
    if rows:
        svg = figures.ratios(rows[:MAX_ROWS])
        caption = "The comparison that decides each claim, with its 95% interval."
        yield Figure("What was measured for each claim", svg, caption, study.benchmarks)


def section(benchmarks: Benchmarks, claims: Sequence[ClaimVerdict]) -> Section:
    if not claims:
        return Section(TITLE)
    counts = Counter(judged.verdict for judged in claims)
    outcomes = ", ".join(
        f"{count} {'is' if count == 1 else 'are'} {verdict}" for verdict, count in counts.items()
    )
    rows: list[Row] = []
    first_rows: dict[str, int] = {}
    for judged in claims:
        first_rows.setdefault(_anchor(judged), len(rows))
        rows += _rows(benchmarks, judged)
    table = Table.of("claims", "The evidence for each claim", rows, folded=False, **RATIO_FORMATS)
    table = replace(table.showing(len(rows)), row_anchors={row: each for each, row in first_rows.items()})
    blocks: list[Block] = [*_figure(benchmarks.study, claims), table]
    return Section(TITLE, f"Of {plural(len(claims), 'claim')}, {outcomes}.", blocks)
