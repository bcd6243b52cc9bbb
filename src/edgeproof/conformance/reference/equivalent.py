"""Building a Hugging Face tokenizer that is equivalent to a file of another format. Only the diagnosis and the search use it."""

import json
from collections.abc import Mapping
from typing import Any

from tokenizers import Tokenizer

from edgeproof.conformance import builtin_corpus
from edgeproof.conformance.byte_level import bytes_to_characters
from edgeproof.conformance.merges import merges_of
from edgeproof.conformance.protocol import Mode
from edgeproof.conformance.reference.base import Reference
from edgeproof.conformance.reference_tokenizer import Stages
from edgeproof.models.pre_tokenizers import byte_level_steps
from edgeproof.system.files import Json
from edgeproof.system.progress import tell


def framing(before: Mapping[str, int], after: Mapping[str, int]) -> Json:
    """A post-processor that puts these tokens around a text."""

    def frame(side: str) -> list[Json]:
        opening, closing = (
            [{"SpecialToken": {"id": token, "type_id": 0}} for token in end] for end in (before, after)
        )
        return [*opening, {"Sequence": {"id": side, "type_id": 0}}, *closing]

    tokens = {
        token: {"id": token, "ids": [id], "tokens": [token]} for token, id in {**before, **after}.items()
    }
    return {
        "type": "TemplateProcessing",
        "single": frame("A"),
        "pair": frame("A") + frame("B"),
        "special_tokens": tokens,
    }


def of_ranks(ranks: Mapping[bytes, int], pattern: str, specials: Mapping[str, int], **parts: Any) -> Json:
    """The JSON for a rank file. tiktoken looks a whole word up first, then merges the pair with the best-ranked result."""
    vocabulary = {bytes_to_characters(token): rank for token, rank in ranks.items()}
    merges = merges_of(sorted(vocabulary, key=vocabulary.__getitem__), vocabulary)
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "added_tokens": [
            {"id": id, "content": token, "special": True, **flags} for token, id in specials.items()
        ],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": byte_level_steps(pattern)},
        "model": {
            "type": "BPE",
            "vocab": vocabulary | dict(specials),
            "merges": merges,
            "ignore_merges": True,
        },
        **parts,
    }


def verified(reference: Reference, spec: Json) -> Stages | None:
    """The stages, if they give the reference's ids on ordinary text. The diagnosis checks each input again."""
    texts = [*builtin_corpus.ORDINARY, *builtin_corpus.CODE]
    try:
        tokenizer = Tokenizer.from_str(json.dumps(spec))
        ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
    except Exception:
        # tokenizers raises a plain Exception, such as for a pattern that only tiktoken can read.
        ids = None
    if ids != reference.encode(reference.effective_mode(Mode()), texts):
        tell(
            f"{reference.files.pinned} could not be rebuilt as a Hugging Face tokenizer, so causes will be unknown."
        )
        return None
    return Stages(tokenizer, json.loads(tokenizer.to_str()))
