"""The steps of tokenizer.json, against those that a GGUF makes llama.cpp take."""

import base64
import json
from collections.abc import Iterator

from tokenizers.pre_tokenizers import ByteLevel

from edgeproof.conformance.audit.items import item, item_of_pairs, not_compared, out_of_scope
from edgeproof.models.pre_tokenizers import KNOWN_NAMES, ignores_merges, pre_tokenizer_name
from edgeproof.models.tokenizer_metadata import TokenizerMetadata, components
from edgeproof.results.audit import AuditItem
from edgeproof.system.files import Json

_MARK = "\u2581"  # SentencePiece's mark for a space.
_ALGORITHMS = {"BPE": ("gpt2", "llama", "gemma4"), "WordPiece": ("bert",), "Unigram": ("t5", "llama")}
# The pre-tokenizers with which llama.cpp's BPE marks spaces, and those with which it adds BOS unless told otherwise.
_MARKING_SPACES = ("gemma4", "granite-embed-multi-311m", "mmbert", "sarvam-moe", "domyn-small")
_ADDING_BOS = (
    "llama3", "llama-v3", "llama-bpe", "falcon3", "falcon-h1", "midm-2.0", "jina-v5-nano", "lfm2", "tekken", "pixtral",
    "tekken-num3", "chameleon", "nemotron-3.5-embed",
)  # fmt: skip
# What a normalizer does. Any other effect has the name of its step.
_MARKS_SPACES, _MERGES_SPACES = "marking spaces", "merging spaces"
_CLEANS, _ISOLATES_CHINESE = "cleaning text", "isolating Chinese characters"
_STRIPS_ACCENTS = {"NFD", "StripAccents"}


def _marks_spaces(stored: Json) -> bool:
    return stored.get("model") in ("llama", "t5", "gemma4") or stored.get("pre") in _MARKING_SPACES


def _is_prefix(step: Json) -> bool:
    is_prepended = step["type"] == "Prepend" and step["prepend"] == _MARK
    return is_prepended or step.get("prepend_scheme", "never") != "never"


def _described(step: Json) -> str:
    settings = {key: value for key, value in step.items() if key != "type"}
    return f"{step['type']} {json.dumps(settings, ensure_ascii=False)}" if settings else step["type"]


def _effects_of(step: Json) -> set[str]:
    """Those of one step of a normalizer. A prefix is among the flags, and a character map is an item of its own."""
    match step:
        case {"type": "BertNormalizer", "lowercase": lowercase, "strip_accents": strip_accents}:
            switches = {
                _CLEANS: step["clean_text"],
                _ISOLATES_CHINESE: step["handle_chinese_chars"],
                "Lowercase": lowercase,
                **dict.fromkeys(_STRIPS_ACCENTS, lowercase if strip_accents is None else strip_accents),
            }
            return {effect for effect, is_on in switches.items() if is_on}
        case {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}:
            return {_MARKS_SPACES}
        case {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " " | "\u2581"}:
            return {_MERGES_SPACES}
        case {"type": "Precompiled"} | {"type": "Prepend", "prepend": "\u2581"}:
            return set()
    return {_described(step)}


def _original_effects(original: TokenizerMetadata) -> set[str]:
    """What it does to a text before its model sees it, apart from splitting it."""
    normalizers = components(original.spec["normalizer"])
    effects = {effect for step in normalizers for effect in _effects_of(step)}
    for step in components(original.spec["pre_tokenizer"]):
        if step["type"] == "Metaspace":
            effects.add(_MARKS_SPACES if step["replacement"] == _MARK else _described(step))
        elif step["type"] == "WhitespaceSplit" and original.spec["model"]["type"] == "Unigram":
            effects.add(_MERGES_SPACES)
    if _MERGES_SPACES in effects:  # Merging spaces includes dropping those at the ends.
        effects -= {_described(step) for step in normalizers if step["type"] == "Strip"}
    return effects


def _stored_effects(stored: Json) -> set[str]:
    """llama.cpp reads a normalizer's flag only for some algorithms, so a flag can be stored and have no effect."""
    switches: dict[str, object] = {_MARKS_SPACES: _marks_spaces(stored)}
    if stored.get("model") == "bert":
        lowercase = stored.get("normalizer.lowercase", True)
        switches |= {_CLEANS: True, _ISOLATES_CHINESE: True, "Lowercase": lowercase}
        switches |= dict.fromkeys(_STRIPS_ACCENTS, stored.get("normalizer.strip_accents", lowercase))
    elif stored.get("model") == "t5":
        switches[_MERGES_SPACES] = stored.get("remove_extra_whitespaces", False)
        switches["NFC"] = stored.get("normalizer.nfc", False)
    return {effect for effect, is_on in switches.items() if is_on}


def _normalizer_items(original: TokenizerMetadata, stored: Json) -> Iterator[AuditItem]:
    expected, actual = _original_effects(original), _stored_effects(stored)
    effects = {effect: (effect in expected, effect in actual) for effect in sorted(expected | actual)}
    yield item_of_pairs("normalizer", effects).replace(compared=len(effects) or 1)
    steps = components(original.spec["normalizer"])
    own_map = b"".join(base64.b64decode(step.get("precompiled_charsmap") or "") for step in steps)
    entries = stored.get("precompiled_charsmap", []) if stored.get("model") == "t5" else []
    stored_map = bytes(entry & 255 for entry in entries)
    if own_map or stored_map:
        sizes = (None, f"{len(own_map)} bytes", f"{len(stored_map)} bytes")
        yield item("character map", [] if own_map == stored_map else [sizes])


def _splits_nothing_new(step: Json, effects: set[str]) -> bool:
    """Whether a step is among the normalizer's effects, or splits at spaces after they were all marked."""
    is_at_spaces = step["type"] == "Split" and step["pattern"] == {"String": " "}
    is_merging = step["type"] == "WhitespaceSplit" and _MERGES_SPACES in effects
    return step["type"] == "Metaspace" or is_merging or is_at_spaces


def _pre_tokenizer_item(original: TokenizerMetadata, stored: Json) -> AuditItem:
    name, steps = "pre-tokenizer", components(original.spec["pre_tokenizer"])
    if stored.get("model") == "bert":
        return item_of_pairs(name, {None: (", ".join(map(_described, steps)) or None, "BertPreTokenizer")})
    if stored.get("model") != "gpt2":
        effects = _original_effects(original)
        if splits := [step["type"] for step in steps if not _splits_nothing_new(step, effects)]:
            why = f"llama.cpp skips the original's {', '.join(splits)}, which its vocabulary may make up for"
            return not_compared(name, f"{why}; run `hunt`")
        return item(name, [])
    expected, actual = pre_tokenizer_name(original.spec), stored.get("pre", "default")
    if actual == "default" or (expected and actual in KNOWN_NAMES):
        return item_of_pairs(name, {None: (expected or "a named one", actual)})
    if actual in KNOWN_NAMES:
        return not_compared(name, f"the original's is not written as edgeproof knows '{actual}'; run `hunt`")
    return not_compared(name, f"edgeproof does not know the pattern behind '{actual}'; run `hunt`")


def _model_option_items(original: TokenizerMetadata, stored: Json) -> Iterator[AuditItem]:
    model, algorithm = original.spec["model"], stored.get("model")
    options: dict[str, tuple[object, object]] = {}
    if model["type"] == "BPE":
        for affix in ("continuing_subword_prefix", "end_of_word_suffix"):
            options[affix] = model[affix] or None, None
        if algorithm != "gpt2":
            options["ignore_merges"] = model["ignore_merges"], False
        elif stored.get("pre") in KNOWN_NAMES:  # With any other, the pre-tokenizer's item does not pass.
            options["ignore_merges"] = model["ignore_merges"], ignores_merges(stored["pre"])
    if algorithm in ("llama", "t5"):
        options["byte_fallback"] = bool(model.get("byte_fallback")), algorithm == "llama"
    elif model["type"] == "BPE" and not _marks_spaces(stored):
        # These matter only for a byte that has no token. llama.cpp drops such a byte.
        lacks_a_byte = not set(ByteLevel.alphabet()) <= model["vocab"].keys()
        options["unk_token"] = (model["unk_token"] if lacks_a_byte else None), None
        options["byte_fallback"] = model["byte_fallback"] and lacks_a_byte, False
    if options:
        yield item_of_pairs("model options", options)


def _flag_item(original: TokenizerMetadata, stored: Json) -> AuditItem:
    """What is added around a text. If the file lacks a flag, llama.cpp's default for its algorithm is compared."""
    algorithm = stored.get("model")
    adds_bos = stored.get("add_bos_token", algorithm == "llama" or stored.get("pre") in _ADDING_BOS)
    adds_eos = stored.get("add_eos_token", algorithm == "t5")
    flags: dict[str, tuple[object, object]] = {
        "add_bos_token": (bool(original.before), adds_bos or algorithm in ("bert", "gemma4")),
        "add_eos_token": (bool(original.after), adds_eos or algorithm == "bert"),
    }
    for place, ids in (("before", original.before), ("after", original.after)):
        if len(ids) > 1:
            flags[f"tokens {place} a text"] = len(ids), 1
    steps = components(original.spec["normalizer"]) + components(original.spec["pre_tokenizer"])
    prefixed = any(_is_prefix(step) or step.get("add_prefix_space", False) for step in steps)
    if algorithm in ("t5", "llama"):
        flags["add_space_prefix"] = prefixed, stored.get("add_space_prefix", algorithm == "llama")
    else:  # llama.cpp's BPE does not read add_space_prefix.
        flags["add_space_prefix"] = prefixed, stored.get("metaspace.prepend_scheme") == "first"
    return item_of_pairs("flags", flags)


def _is_a_decoder_step(step: Json, stored: Json) -> bool:
    """Whether llama.cpp's decoder takes this step."""
    if stored.get("model") == "bert":
        return bool(step["type"] == "WordPiece")
    if not _marks_spaces(stored):
        return bool(step["type"] == "ByteLevel")
    restores_spaces = step.get("pattern") == {"String": _MARK} and step["content"] == " "
    drops_the_prefix = step["type"] == "Strip" and step["content"] == " "
    return restores_spaces or drops_the_prefix or step["type"] in ("Metaspace", "ByteFallback", "Fuse")


def _decoder_item(original: TokenizerMetadata, stored: Json) -> AuditItem:
    if not (steps := components(original.spec["decoder"])):
        return out_of_scope("decoder", "the original has none")
    pairs = {_described(step): (True, _is_a_decoder_step(step, stored)) for step in steps}
    cleans_up = original.settings.get("clean_up_tokenization_spaces")
    if isinstance(cleans_up, bool) and "clean_spaces" in stored:
        pairs["clean_spaces"] = cleans_up, stored["clean_spaces"]
    return item_of_pairs("decoder", pairs)


def _details_with_no_key(original: TokenizerMetadata) -> list[str]:
    """The original's settings for which a GGUF has no key, and which leave most texts alone."""
    model, steps = original.spec["model"], components(original.spec["pre_tokenizer"])
    present = {
        "fuse_unk": model.get("fuse_unk") and not model.get("byte_fallback"),
        "max_input_chars_per_word": "max_input_chars_per_word" in model,
        "where Metaspace splits and adds its prefix": any(step["type"] == "Metaspace" for step in steps),
        "which added tokens are normalized": original.spec["normalizer"]
        and any(token.get("normalized") for token in original.added.values()),
    }
    return [name for name, is_present in present.items() if is_present]


def step_items(original: TokenizerMetadata, stored: Json) -> Iterator[AuditItem]:
    kind, algorithm = original.spec["model"]["type"], stored.get("model")
    yield item("algorithm", [] if algorithm in _ALGORITHMS.get(kind, ()) else [(None, kind, algorithm)])
    yield from _normalizer_items(original, stored)
    yield _pre_tokenizer_item(original, stored)
    yield from _model_option_items(original, stored)
    yield _flag_item(original, stored)
    yield _decoder_item(original, stored)
    details = ", ".join([*_details_with_no_key(original), "dropout, pairs, padding and truncation"])
    yield out_of_scope("other options", f"a GGUF has no key for {details}")
