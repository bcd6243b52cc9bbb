"""The original's tokens, their types, and its merges or scores, against those in a GGUF."""

import math
from collections.abc import Iterator
from itertools import zip_longest

from edgeproof.conformance.audit.items import Difference, item, item_of_pairs, not_compared
from edgeproof.conformance.merges import are_equivalent, scores_give_merges
from edgeproof.llama.behaviour import stripping_family
from edgeproof.llama.gguf_header import TOKEN_TYPES
from edgeproof.models.tokenizer_metadata import (
    BYTE,
    CONTROL,
    NORMAL,
    UNKNOWN,
    UNUSED,
    TokenizerMetadata,
    components,
)
from edgeproof.results.audit import AuditItem
from edgeproof.system.files import Json

# A GGUF has no key for an added token's flags. llama.cpp sets them for these pre-tokenizers and architectures.
_STRIPPING_BEFORE_MASK = (
    "jina-v2-de",
    "jina-v2-es",
    "jina-v2-code",
    "mmbert",
    "nomic-bert-moe",
    "jina-bert-v3",
)


def _valid_spellings(original: TokenizerMetadata, token_id: int) -> set[str]:
    """The spellings under which llama.cpp's converter may store this token."""
    token, model = original.tokens[token_id], original.spec["model"]
    if token_id in original.added:
        return {token, token.replace("\u2581", " ")}
    if model["type"] != "WordPiece":
        return {token}
    prefix = model["continuing_subword_prefix"]
    if token.startswith(prefix):
        return {token.removeprefix(prefix)}
    return {"\u2581" + token, token} if token.startswith("[") and token.endswith("]") else {"\u2581" + token}


def _type_is_right(original: TokenizerMetadata, token_id: int, stored: int | None) -> bool:
    expected, token, model = original.token_type(token_id), original.tokens[token_id], original.spec["model"]
    if token == model.get("unk_token") or token_id == model.get("unk_id"):
        return stored in (expected, UNKNOWN, CONTROL)
    # With byte fallback the unknown token is never used, so the original need not say which token it is.
    if (
        stored == UNKNOWN
        and expected == CONTROL
        and model.get("byte_fallback")
        and not model.get("unk_token")
    ):
        return True
    is_byte = expected == NORMAL and model.get("byte_fallback") and token.startswith("<0x")
    return stored == (BYTE if is_byte else expected)


def _token_items(original: TokenizerMetadata, stored: Json) -> Iterator[AuditItem]:
    tokens, types = dict(enumerate(stored["tokens"])), dict(enumerate(stored.get("token_type", [])))
    ids = sorted(original.tokens)
    wrong: list[Difference] = [
        (i, original.tokens[i], tokens.get(i))
        for i in ids
        if tokens.get(i) not in _valid_spellings(original, i)
    ]
    # Converters pad the vocabulary to the size of the embedding matrix.
    extra = [
        i
        for i in tokens.keys() - original.tokens.keys()
        if types.get(i) != UNUSED and tokens[i] != f"[PAD{i}]"
    ]
    yield item("tokens", wrong + [(i, None, tokens[i]) for i in sorted(extra)], len(ids))
    mistyped = (i for i in ids if not _type_is_right(original, i, types.get(i)))
    yield item(
        "token types",
        [(i, TOKEN_TYPES[original.token_type(i)], TOKEN_TYPES.get(types.get(i, 0))) for i in mistyped],
        len(ids),
    )


def _model_items(original: TokenizerMetadata, stored: Json) -> Iterator[AuditItem]:
    """The scores or the merges, whichever the model has."""
    model = original.spec["model"]
    if model["type"] == "Unigram":
        scores = zip_longest(
            (score for _, score in model["vocab"]), stored.get("scores", [])[: len(model["vocab"])]
        )
        differing = [
            (i, expected, actual if actual is None or math.isfinite(actual) else str(actual))
            for i, (expected, actual) in enumerate(scores)
            if i not in original.added
            and (actual is None or not math.isclose(expected, actual, rel_tol=1e-6))
        ]
        yield item("scores", differing, len(model["vocab"]))
    elif model["type"] == "BPE" and stored.get("model") == "llama":
        if scores_give_merges(model, stored.get("scores", [])):
            yield item("merges", [], len(original.merges)).replace(
                reason="equivalent: its scores give these merges"
            )
        else:
            yield not_compared("merges", "this GGUF stores SentencePiece scores in place of merges")
    elif model["type"] == "BPE" and are_equivalent(model, stored.get("merges", [])):
        reason = "equivalent: the original lists every way to build each token, and the file lists only those that are used"
        yield item("merges", [], len(original.merges)).replace(reason=reason)
    elif model["type"] == "BPE":
        merges = enumerate(zip_longest(original.merges, stored.get("merges", [])))
        yield item(
            "merges", [(rank, *pair) for rank, pair in merges if pair[0] != pair[1]], len(original.merges)
        )


def _stored_token_flags(token: str, stored: Json) -> dict[str, bool]:
    family = stripping_family(stored)
    if {stored.get("pre"), stored.get("general.architecture")} & set(_STRIPPING_BEFORE_MASK):
        return {"lstrip": token == "<mask>"}
    if family == "phi-3":
        return {"rstrip": token not in ("<unk>", "<s>", "<|endoftext|>")}
    return {"lstrip": family == "modern-bert" and token == "[MASK]"}


def _added_token_item(original: TokenizerMetadata, stored: Json) -> AuditItem:
    """Stripping the white space beside a token changes nothing if the pre-tokenizer drops it anyway."""
    steps = {step["type"] for step in components(original.spec["pre_tokenizer"])}
    keeps_white_space = steps.isdisjoint(("WhitespaceSplit", "BertPreTokenizer"))
    flags = ("single_word", "lstrip", "rstrip") if keeps_white_space else ("single_word",)
    pairs = {}
    for token in original.added.values():
        actual = _stored_token_flags(token["content"], stored)
        for flag in flags:
            pairs[f"{flag} of {token['content']}"] = bool(token.get(flag)), actual.get(flag, False)
    return item_of_pairs("added-token flags", pairs)


def vocabulary_items(original: TokenizerMetadata, stored: Json) -> Iterator[AuditItem]:
    yield from _token_items(original, stored)
    if original.added:
        yield _added_token_item(original, stored)
    yield from _model_items(original, stored)
