"""The reference: Hugging Face `tokenizers`, answering in the adapter protocol's columns."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import cast

import tokenizers

from edgeproof.conformance.pairs import PairEncoder
from edgeproof.conformance.protocol import Case, Mode, Pair, ids_column, pair_answer, request_for, text_column
from edgeproof.errors import EdgeproofError
from edgeproof.models.locate import ModelFiles
from edgeproof.models.tokenizer_metadata import load_tokenizer
from edgeproof.system.files import Record, sha256

# Left unset, `tokenizers` prints a warning each time that we start a candidate.
os.environ.setdefault("TOKENIZERS_PARALLELISM", "true")


class Reference:
    def __init__(self, tokenizer: str) -> None:
        self.files = ModelFiles(tokenizer)
        self.tokenizer = load_tokenizer(self.files)

    @cached_property
    def identity(self) -> Record:
        """A local path is left out: it would make equal references differ."""
        source = {"tokenizer": self.files.pinned} if self.files.repo else {}
        digest = sha256(self.files.required("tokenizer.json"))
        return source | {"tokenizer_sha256": digest, "tokenizers": tokenizers.__version__}

    @cached_property
    def spec(self) -> Record:
        return cast(Record, json.loads(self.tokenizer.to_str()))

    @cached_property
    def pair_encoder(self) -> PairEncoder:
        return PairEncoder(self.files.pinned)

    def encode(self, mode: Mode, texts: Sequence[str]) -> list[list[int]]:
        self.tokenizer.encode_special_tokens = not mode.parse_special
        try:
            encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=mode.add_special)
        except Exception as error:  # tokenizers raises the bare class.
            raise EdgeproofError(f"The reference tokenizer itself fails on an input: {error}") from None
        return [encoding.ids for encoding in encodings]

    def requests(self, mode: Mode, cases: Sequence[Case]) -> list[bytes]:
        """What a candidate is sent. To test decoding, that is the ids of the text."""
        if mode.task == "decode":
            return list(map(ids_column, self.encode(mode, cast(list[str], cases))))
        return list(map(request_for, cases))

    def answers(self, mode: Mode, cases: Sequence[Case]) -> list[bytes]:
        if mode.task == "pair":
            return self._pair_answers(cast(list[Pair], cases))
        ids = self.encode(mode, cast(list[str], cases))
        if mode.task == "decode":
            return list(map(text_column, self.tokenizer.decode_batch(ids, skip_special_tokens=False)))
        return list(map(ids_column, ids))

    def _pair_answers(self, pairs: Sequence[Pair]) -> list[bytes]:
        by_length = defaultdict(list)
        for pair in pairs:
            by_length[pair.max_len].append(pair)
        answers = {}
        for max_len, group in by_length.items():
            encodings = self.pair_encoder.encodings([pair[:2] for pair in group], max_len)
            for pair, encoding in zip(group, encodings, strict=True):
                answers[pair] = pair_answer(encoding.ids, encoding.attention_mask, encoding.type_ids)
        return [answers[pair] for pair in pairs]

    @cached_property
    def has_segments(self) -> bool:
        """Whether its pair template tells the query from the document by token type."""
        return any(self.tokenizer.encode("a", "b").type_ids)

    def pair_length(self, query: str, document: str) -> int:
        """How many tokens the pair takes before truncation and padding."""
        sides = self.encode(Mode(add_special=False), [query, document])
        return sum(map(len, sides)) + self.pair_encoder.template_length

    @property
    def added_tokens(self) -> list[str]:
        return [token.content for _, token in sorted(self.tokenizer.get_added_tokens_decoder().items())]
