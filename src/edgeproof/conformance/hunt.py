"""Search for disagreements, then shrink and explain them, within a time budget."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from time import monotonic

from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.diagnosis.findings import by_importance, finding, merge_findings
from edgeproof.conformance.diagnosis.sorter import Sorter
from edgeproof.conformance.export import Entry, write_tsv
from edgeproof.conformance.protocol import PAIR, Mode, Pair
from edgeproof.conformance.reference import Reference
from edgeproof.conformance.search import schedule
from edgeproof.conformance.search.coverage import Coverage
from edgeproof.conformance.search.searcher import Searcher
from edgeproof.system.files import Record

# Shares of the budget. With nothing to explain, the search has all of it.
SEARCH_UNTIL = (0.6, 0.9)


def hunt(
    candidate: Candidate,
    reference: Reference,
    seconds: float = 60,
    *,
    seed: int = 0,
    corpus: Path | None = None,
    column: str = "text",
    pairs: bool = False,
    only: Sequence[str] = (),
    most_cases: int | None = None,
    shard: tuple[int, int] = (0, 1),
) -> Record:
    """`pairs` keeps to pair encoding. `shard` is (index, count).

    The same seed gives the same inputs in the same order.
    """
    began = monotonic()

    def past(share: float) -> bool:
        return monotonic() - began > share * seconds

    modes = [PAIR] if pairs else candidate.modes()
    generators = schedule.select(schedule.generators(reference, modes, seed, corpus, column), only)
    searcher = Searcher(
        candidate, reference, islice(schedule.interleave(generators), shard[0], None, shard[1]), most_cases
    )
    sorter = None
    for share in SEARCH_UNTIL:
        searcher.search(lambda: past(share if searcher.found else 1))  # noqa: B023  (called at once)
        if searcher.found:
            sorter = sorter or Sorter(candidate, reference)
            # A failure that came late still gets time to be explained.
            deadline = max(began + seconds, monotonic() + seconds * (1 - SEARCH_UNTIL[-1]))
            searcher.found = sorter.sort(searcher.found, lambda: monotonic() > deadline)  # noqa: B023
        if past(1):
            break
    groups = sorter.groups.values() if sorter else ()
    return {
        "candidate": candidate.name,
        "reference": reference.identity,
        "seed": seed,
        "modes": [mode._asdict() for mode in dict.fromkeys(generator.mode for generator in generators)],
        "cases": searcher.coverage.cases.total(),
        "complete": searcher.finished and not searcher.skipped,
        "unexamined": len(searcher.found) + searcher.not_kept,
        "segment_ids": searcher.segments.state(reference.has_segments),
        "coverage": searcher.coverage.record(with_bitmaps=shard[1] > 1),
        "findings": by_importance(finding(group, reference, sorter.laboratory) for group in groups if sorter),
        "seconds": monotonic() - began,
    }


def _weakest(states: Sequence[str | None]) -> str | None:
    return next((state for state in ("unchecked", "checked") if state in states), None)


def merge_shards(shards: Sequence[Record]) -> Record:
    if len(shards) == 1:
        return shards[0]
    coverage = Coverage(shards[0]["coverage"]["vocabulary_size"])
    for shard in shards:
        coverage.absorb(shard["coverage"])
    return shards[0] | {
        **{key: sum(shard[key] for shard in shards) for key in ("cases", "unexamined", "seconds")},
        "complete": all(shard["complete"] for shard in shards),
        "segment_ids": _weakest([shard["segment_ids"] for shard in shards]),
        "coverage": coverage.record(with_bitmaps=False),
        "findings": merge_findings(found for shard in shards for found in shard["findings"]),
    }


def write_shrunk_cases(result: Record, reference: Reference, output: Path) -> int:
    """A TSV has no form for decoding, so those findings are left out. Returns the number of cases."""
    entries: list[Entry] = [
        (
            Mode(*(example[field] for field in Mode._fields)),
            found["id"],
            Pair(example["text"], example["document"], example["max_len"])
            if "document" in example
            else example["text"],
        )
        for found in result["findings"]
        for example in found["examples"]
        if example["task"] != "decode"
    ]
    return write_tsv(reference, entries, output)
