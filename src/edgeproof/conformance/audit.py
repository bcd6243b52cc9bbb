"""Comparing the tokenizer that a GGUF stores with the original. It shows whether a fault is in the file."""

import base64
import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import zip_longest
from pathlib import Path
from typing import Any

from edgeproof.conformance.merges import are_equivalent, scores_give_merges
from edgeproof.errors import EdgeproofError
from edgeproof.llama.gguf_header import read_metadata
from edgeproof.models.locate import ModelFiles
from edgeproof.models.pre_tokenizers import KNOWN_NAMES, pre_tokenizer_name
from edgeproof.models.tokenizer_metadata import (
    BYTE,
    CONTROL,
    NORMAL,
    UNKNOWN,
    UNUSED,
    TokenizerMetadata,
    components,
)
from edgeproof.results.audit import AuditExample, AuditItem, AuditResult
from edgeproof.system.files import Json, content_key, sha256

SHOWN = 10
_TYPE_NAMES = dict(enumerate(("normal", "unknown", "control", "user-defined", "unused", "byte"), 1))
_ALGORITHMS = {"BPE": ("gpt2", "llama", "gemma4"), "WordPiece": ("bert",), "Unigram": ("t5", "llama")}
Difference = tuple[Any, Any, Any]  # Where it is, the original's value, and the stored value.


def _item(name: str, differences: Sequence[Difference], compared: int = 1) -> AuditItem:
    return AuditItem(
        item=name,
        status="different" if differences else "identical",
        compared=compared,
        count=len(differences),
        examples=[
            AuditExample(at=at, expected=expected, actual=actual)
            for at, expected, actual in differences[:SHOWN]
        ],
        digest=content_key(differences),
    )


def _not_compared(name: str, why: str) -> AuditItem:
    return _item(name, [], 0).replace(status="not compared", reason=why)


def _single(name: str, expected: Any, actual: Any) -> AuditItem:
    return _item(name, [] if expected == actual else [(None, expected, actual)])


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


def _vocabulary_items(original: TokenizerMetadata, stored: Json) -> Iterator[AuditItem]:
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
    yield _item("tokens", wrong + [(i, None, tokens[i]) for i in sorted(extra)], len(ids))
    mistyped = (i for i in ids if not _type_is_right(original, i, types.get(i)))
    yield _item(
        "token types",
        [(i, _TYPE_NAMES[original.token_type(i)], _TYPE_NAMES.get(types.get(i, 0))) for i in mistyped],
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
        yield _item("scores", differing, len(model["vocab"]))
    elif model["type"] == "BPE" and stored.get("model") == "llama":
        if scores_give_merges(model, stored.get("scores", [])):
            yield _item("merges", [], len(original.merges)).replace(
                reason="equivalent: its scores give these merges"
            )
        else:
            yield _not_compared("merges", "this GGUF stores SentencePiece scores in place of merges")
    elif model["type"] == "BPE" and are_equivalent(model, stored.get("merges", [])):
        reason = "equivalent: the original lists every way to build each token, and the file lists only those that are used"
        yield _item("merges", [], len(original.merges)).replace(reason=reason)
    elif model["type"] == "BPE":
        merges = enumerate(zip_longest(original.merges, stored.get("merges", [])))
        yield _item(
            "merges", [(rank, *pair) for rank, pair in merges if pair[0] != pair[1]], len(original.merges)
        )


def _special_id_item(original: TokenizerMetadata, stored: Json) -> AuditItem:
    expected = original.special_ids | dict(zip(["bos"], original.before, strict=False))
    # llama.cpp closes a WordPiece text with the separator, and any other with EOS.
    closing = "seperator" if stored.get("model") == "bert" else "eos"
    expected |= dict(zip([closing], original.after, strict=False))
    defaults = (
        {"bos": 101, "unknown": 100, "seperator": 102, "padding": 0, "mask": 103} if closing != "eos" else {}
    )
    actual = {key: stored.get(f"{key}_token_id", defaults.get(key)) for key in expected}
    return _item(
        "special ids",
        [(key, expected[key], actual[key]) for key in expected if expected[key] != actual[key]],
        len(expected),
    )


def _stop_id_item(original: TokenizerMetadata, stored: Json, model: Path) -> AuditItem:
    """If llama.cpp does not know a stop id, a reply does not end there."""
    unnamed = [token for token in original.stop_ids if token != stored.get("eos_token_id")]
    missed = []
    if unnamed:
        from edgeproof.llama.vocabulary import Vocabulary

        with closing(Vocabulary(model)) as vocabulary:
            missed = [token for token in unnamed if not vocabulary.stops_on(token)]
    return _item("stop ids", [(token, "stops", "goes on") for token in missed], len(original.stop_ids))


def _flag_item(original: TokenizerMetadata, stored: Json) -> AuditItem:
    """If the file lacks a flag, llama.cpp's default for its algorithm is compared."""
    algorithm, steps = stored.get("model"), components(original.spec["pre_tokenizer"])
    flags = {}
    if algorithm != "bert":
        adds_bos = algorithm == "llama" or stored.get("pre") in ("llama3", "llama-v3", "llama-bpe")
        flags["add_bos_token"] = bool(original.before), stored.get("add_bos_token", adds_bos)
        flags["add_eos_token"] = bool(original.after), stored.get("add_eos_token", algorithm == "t5")
    if algorithm in ("t5", "llama"):
        prefixed = any(step.get("prepend_scheme", "never") != "never" for step in steps)
        prefixed |= any(step["type"] == "Prepend" for step in components(original.spec["normalizer"]))
        flags["add_space_prefix"] = prefixed, stored.get("add_space_prefix", algorithm == "llama")
    for step in components(original.spec["normalizer"]):
        if step["type"] == "BertNormalizer":
            flags["normalizer.lowercase"] = step["lowercase"], stored.get("normalizer.lowercase", True)
    return _item("flags", [(key, *pair) for key, pair in flags.items() if pair[0] != pair[1]], len(flags))


def _algorithm_items(original: TokenizerMetadata, stored: Json) -> Iterator[AuditItem]:
    kind, algorithm = original.spec["model"]["type"], stored.get("model")
    yield _item("algorithm", [] if algorithm in _ALGORITHMS.get(kind, ()) else [(None, kind, algorithm)])
    if algorithm == "gpt2":
        expected, actual = pre_tokenizer_name(original.spec), stored.get("pre", "default")
        if actual == "default" or (expected and actual in KNOWN_NAMES):
            yield _single("pre-tokenizer", expected or "a named one", actual)
        else:
            yield _not_compared(
                "pre-tokenizer", f"edgeproof does not know the pattern behind '{actual}'; run `hunt`"
            )
    for step in components(original.spec["normalizer"]):
        if step["type"] == "Precompiled":
            maps = (
                base64.b64decode(step["precompiled_charsmap"]),
                bytes(b & 255 for b in stored.get("precompiled_charsmap", [])),
            )
            yield _item(
                "character map",
                [] if maps[0] == maps[1] else [(None, f"{len(maps[0])} bytes", f"{len(maps[1])} bytes")],
            )


def audit(model: Path, tokenizer: str) -> AuditResult:
    metadata = read_metadata(model)
    stored = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    if not isinstance(stored.get("tokens"), list):
        raise EdgeproofError(f"{model} holds no vocabulary.")
    files = ModelFiles(tokenizer)
    original = TokenizerMetadata.read(files)
    items = [
        *_algorithm_items(original, stored),
        *_vocabulary_items(original, stored),
        *_model_items(original, stored),
    ]
    items += [_special_id_item(original, stored), _flag_item(original, stored)]
    if original.stop_ids:
        items.append(_stop_id_item(original, stored, model))
    # The original has every item so far, so one that was not compared cannot count as identical.
    identical = all(item.status == "identical" for item in items)
    if original.settings or original.chat_template:
        items.append(
            _single("chat template", original.chat_template, metadata.get("tokenizer.chat_template"))
        )
    else:
        items.append(_not_compared("chat template", "there is no tokenizer_config.json beside the tokenizer"))
    return AuditResult(
        model=str(model),
        tokenizer=files.pinned,
        tokenizer_sha256=sha256(files.required("tokenizer.json")),
        identical=identical and items[-1].status != "different",
        items=items,
    )
