"""The coverage of an impact. What differs is among the tokenizer's causes."""

from collections.abc import Iterator

from edgeproof.results.impact import ImpactResult
from edgeproof.results.record import Outcome
from edgeproof.verdicts.items.item import Item
from edgeproof.verdicts.items.measures import AmountOfEvidence
from edgeproof.verdicts.minimum_evidence import MOST_ROWS_LEFT_OUT
from edgeproof.wording.impact import NO_SEGMENT_IDS, coverage, left_out_sentences


def _judged_coverage(impact: ImpactResult) -> tuple[Outcome, str]:
    if impact.asked - impact.queries > impact.asked * MOST_ROWS_LEFT_OUT:
        return "fail", f"{coverage(impact)}; the reference refuses most of them, so mend or remove those"
    if impact.lacks_extents:
        return "unchecked", f"{coverage(impact)}, but an earlier release did not record what its causes hit"
    return "pass", coverage(impact)


def impact_items(suite: str, impact: ImpactResult) -> Iterator[Item]:
    measures = {"queries": AmountOfEvidence(impact.queries, "queries")}
    outcome, message = _judged_coverage(impact)
    yield Item(
        suite,
        "impact coverage",
        outcome,
        message,
        asked=impact.asked,
        checked=impact.queries,
        measures=measures,
    )
    if refused := impact.asked - impact.queries:
        why = " ".join(left_out_sentences(impact))
        yield Item(suite, "impact, refused queries", "unchecked", why, asked=refused, checked=0)
    if impact.segment_ids == "unchecked":
        yield Item(suite, "impact, segment ids", "unchecked", NO_SEGMENT_IDS)
