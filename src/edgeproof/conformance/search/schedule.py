"""Which inputs are tried when. The order depends on the seed alone, never on the clock."""

import heapq
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from edgeproof.conformance import builtin_corpus
from edgeproof.conformance.corpus import read_texts
from edgeproof.conformance.export import pair_cases
from edgeproof.conformance.protocol import DECODE, PAIR, Case, Mode, Pair, characters_of
from edgeproof.conformance.reference import Reference
from edgeproof.conformance.search import unicode_inputs
from edgeproof.conformance.search.tokenizer_inputs import TokenizerInputs
from edgeproof.errors import EdgeproofError, nearest

BATCH_CHARACTERS = 16_000
CASE_OVERHEAD = 24  # What one exchange costs, in characters.
ORDINARY = "sentences"
PAIR_LENGTH_FOR_TEXTS = 64


@dataclass
class Generator:
    name: str
    mode: Mode
    inputs: Callable[[], Iterable[Any]]
    # Its share of the effort while others still have inputs.
    weight: float = 1
    # How many inputs travel in one text. They are tried one by one only if that text fails.
    pack: int = 1


@dataclass
class Batch:
    generator: Generator
    packs: list[list[Any]]

    @property
    def cases(self) -> list[Case]:
        return [pack[0] if len(pack) == 1 else "".join(pack) for pack in self.packs]


def generators(
    reference: Reference, modes: Sequence[Mode], seed: int, corpus: Path | None, column: str
) -> list[Generator]:
    own = TokenizerInputs(reference)

    def built_in() -> Iterator[str]:
        return (
            text for category, text in builtin_corpus.texts(reference.added_tokens) if category != ORDINARY
        )

    def mixtures() -> Iterator[str]:
        return unicode_inputs.mixtures(random.Random(seed), own.surfaces, reference.added_tokens)

    def texts_as_pairs() -> Iterator[Pair]:
        texts = chain(
            built_in(), own.added_tokens(), unicode_inputs.starts_and_ends(), unicode_inputs.class_edges()
        )
        sides = ((text, "a") if index % 2 else ("a", text) for index, text in enumerate(texts))
        return (Pair(*pair, PAIR_LENGTH_FOR_TEXTS) for pair in sides)

    plain = Mode()
    listed = [
        Generator(ORDINARY, plain, lambda: builtin_corpus.ORDINARY),
        Generator("built-in", plain, built_in, 4),
        *(
            Generator("added-tokens", mode, own.added_tokens, 2 if mode == plain else 0.5)
            for mode in modes
            if mode.task == "encode"
        ),
        Generator("starts-and-ends", plain, unicode_inputs.starts_and_ends, 3),
        Generator("class-edges", plain, unicode_inputs.class_edges, 2, pack=16),
        Generator("patterns", plain, own.patterns),
        Generator("class-sequences", plain, unicode_inputs.class_sequences, 2),
        Generator("class-sequences", plain, unicode_inputs.ascii_pairs, pack=16),
        Generator("normal-forms", plain, unicode_inputs.normal_forms, 2, pack=16),
        Generator("lengths", plain, lambda: unicode_inputs.lengths(own.limits())),
        Generator("vocabulary", plain, own.vocabulary, 4, pack=32),
        Generator("vocabulary", plain, own.blank_entries),
        Generator("sweep", plain, unicode_inputs.sweep, 4, pack=32),
        Generator("merges", plain, own.merges, pack=32),
        Generator("mixtures", plain, mixtures),
        Generator("long", plain, lambda: unicode_inputs.long_inputs(own.limits())),
        *(
            Generator("settings", mode, built_in, 0.5)
            for mode in modes
            if mode.task == "encode" and mode != plain
        ),
        Generator("decoding", DECODE, lambda: chain(["a , b"], builtin_corpus.ORDINARY, built_in())),
        Generator("decoding", DECODE, own.vocabulary, 0.5, pack=32),
        Generator("pairs", PAIR, lambda: own.pairs(random.Random(seed)), 3),
        Generator("pairs", PAIR, texts_as_pairs),
    ]
    if plain not in modes:
        sentences = [Pair("", text, 4 * PAIR_LENGTH_FOR_TEXTS) for text in builtin_corpus.ORDINARY]
        listed.insert(0, Generator(ORDINARY, PAIR, lambda: sentences))
    if corpus and plain in modes:
        listed.insert(1, Generator("corpus", plain, lambda: read_texts(corpus, column), 8))
    elif corpus:
        listed.insert(
            1, Generator("corpus", PAIR, lambda: (pair for _, pair in pair_cases(reference, corpus)), 8)
        )
    return [generator for generator in listed if generator.mode in modes]


def select(available: list[Generator], names: Sequence[str]) -> list[Generator]:
    known = dict.fromkeys(generator.name for generator in available)
    for name in names:
        if name not in known:
            raise EdgeproofError(f"There is no generator '{name}' for this candidate. {nearest(name, known)}")
    return [generator for generator in available if not names or generator.name in names]


def _batches_of(generator: Generator) -> Iterator[tuple[Batch, int]]:
    inputs = iter(generator.inputs())
    packs: list[list[Any]] = []
    cost = 0
    while pack := list(islice(inputs, generator.pack)):
        packs.append(pack)
        cost += CASE_OVERHEAD + (sum(map(len, pack)) if generator.pack > 1 else len(characters_of(pack[0])))
        if cost >= BATCH_CHARACTERS:
            yield Batch(generator, packs), cost
            packs, cost = [], 0
    if packs:
        yield Batch(generator, packs), cost


def interleave(chosen: Sequence[Generator]) -> Iterator[Batch]:
    """Always the generator that has had least of its share, so a slow candidate still meets every kind."""
    queue = [(0.0, rank, _batches_of(generator)) for rank, generator in enumerate(chosen)]
    while queue:
        spent, rank, batches = heapq.heappop(queue)
        for batch, cost in islice(batches, 1):
            yield batch
            heapq.heappush(queue, (spent + cost / batch.generator.weight, rank, batches))
