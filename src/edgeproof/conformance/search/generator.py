"""A named supply of inputs, and what a task makes its generators from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from edgeproof.conformance import builtin_corpus
from edgeproof.conformance.corpus import Corpus
from edgeproof.conformance.protocol import Mode

if TYPE_CHECKING:
    from edgeproof.conformance.reference import Reference
    from edgeproof.conformance.search.tokenizer_inputs import TokenizerInputs

# The two that hold text as people write it. They are also categories in a TSV.
ORDINARY, CORPUS = "sentences", "corpus"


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
class Sources:
    reference: "Reference"
    own: "TokenizerInputs"
    modes: Sequence[Mode]  # All that the candidate is asked in.
    seed: int
    corpus: Corpus

    def built_in(self) -> Iterator[str]:
        """The built-in corpus, apart from its ordinary sentences."""
        texts = builtin_corpus.texts(self.reference.added_tokens)
        return (text for category, text in texts if category != ORDINARY)
