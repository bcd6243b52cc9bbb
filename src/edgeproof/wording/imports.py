"""Sentences about the rows that an import could not read."""

from collections import defaultdict
from collections.abc import Sequence

from edgeproof.results.imported import SkippedRow
from edgeproof.wording import first_few

MAX_REASONS, MAX_PLACES = 10, 20


def skipped_sentences(skipped: Sequence[SkippedRow]) -> list[str]:
    """One sentence for each reason, naming the lines or runs."""
    places = defaultdict(list)
    for each in skipped:
        places[each.reason].append(f"line {each.line}" if each.run is None else f"run {each.run}")
    sentences = [f"Skipped {first_few(at, MAX_PLACES)}: {reason}." for reason, at in places.items()]
    if len(sentences) <= MAX_REASONS:
        return sentences
    rest = sum(map(len, list(places.values())[MAX_REASONS:]))
    return [*sentences[:MAX_REASONS], f"Skipped {rest:,} more rows, for other reasons."]
