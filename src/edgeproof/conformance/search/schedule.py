"""Which inputs are tried when. The order depends on the seed alone, never on the clock."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from edgeproof.conformance.corpus import Corpus
from edgeproof.conformance.protocol import Case, Mode, characters_of
from edgeproof.conformance.reference import Reference
from edgeproof.conformance.search.generator import Generator, Sources
from edgeproof.conformance.search.tokenizer_inputs import TokenizerInputs
from edgeproof.conformance.tasks import TASKS
from edgeproof.errors import EdgeproofError, nearest

BATCH_CHARACTERS = 16_000
CASE_OVERHEAD = 24  # What one exchange costs, in characters.


@dataclass
class InputBatch:
    generator: Generator
    packs: list[list[Any]]

    @property
    def cases(self) -> list[Case]:
        return [pack[0] if len(pack) == 1 else "".join(pack) for pack in self.packs]


def generators(reference: Reference, modes: Sequence[Mode], seed: int, corpus: Corpus) -> list[Generator]:
    sources = Sources(reference, TokenizerInputs(reference), modes, seed, corpus)
    asked = {mode.task for mode in modes}
    return [each for name, task in TASKS.items() if name in asked for each in task.generators(sources)]


def select(available: list[Generator], names: Sequence[str]) -> list[Generator]:
    known = dict.fromkeys(generator.name for generator in available)
    for name in names:
        if name not in known:
            raise EdgeproofError(f"There is no generator '{name}' for this candidate. {nearest(name, known)}")
    return [generator for generator in available if not names or generator.name in names]


def _batches_of(generator: Generator) -> Iterator[tuple[InputBatch, int]]:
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
    """Always the generator that has had least of its share, so a slow candidate still meets every kind."""
    queue = [(0.0, rank, _batches_of(generator)) for rank, generator in enumerate(chosen)]
    while queue:
        spent, rank, batches = heapq.heappop(queue)
        for batch, cost in islice(batches, 1):
            yield batch
            heapq.heappush(queue, (spent + cost / batch.generator.weight, rank, batches))
