"""The order in which inputs are tried. It depends on the seed alone, never on the clock."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from edgeproof.conformance.protocol import Case, characters_of
from edgeproof.conformance.search.generators import Generator

BATCH_CHARACTERS = 16_000
CASE_OVERHEAD = 24  # One request takes about as long as this many more characters.


@dataclass
class InputBatch:
    generator: Generator
    packs: list[list[Any]]

    @property
    def cases(self) -> list[Case]:
        return [pack[0] if len(pack) == 1 else "".join(pack) for pack in self.packs]


def _batches_of(generator: Generator) -> Iterator[tuple[InputBatch, int]]:
    """Each batch with its cost, in characters."""
    inputs = iter(generator.inputs())
    packs: list[list[Any]] = []
    cost = 0
    while pack := list(islice(inputs, generator.pack)):
        packs.append(pack)
        cost += CASE_OVERHEAD + (sum(map(len, pack)) if generator.pack > 1 else len(characters_of(pack[0])))
        if cost >= BATCH_CHARACTERS:
            yield InputBatch(generator, packs), cost
            packs, cost = [], 0
    if packs:
        yield InputBatch(generator, packs), cost


def interleave(chosen: Sequence[Generator]) -> Iterator[InputBatch]:
    """Each batch comes from the generator that has used least of its share, so a slow candidate gets every kind."""
    queue = [(0.0, rank, _batches_of(generator)) for rank, generator in enumerate(chosen)]
    while queue:
        spent, rank, batches = heapq.heappop(queue)
        for batch, cost in islice(batches, 1):
            yield batch
            heapq.heappush(queue, (spent + cost / batch.generator.weight, rank, batches))
