"""The byte-level pre-tokenizers that llama.cpp has built in, recognised by their structure."""

from edgeproof.models.tokenizer_metadata import components
from edgeproof.system.files import Json

GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")


def _split(pattern: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def _byte_level(use_regex: bool) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": False, "use_regex": use_regex}


def byte_level_steps(pattern: str) -> list[Json]:
    """The steps, as tokenizer.json writes them, that split a text by `pattern` and then map it to bytes."""
    return [_split(pattern), _byte_level(False) | {"trim_offsets": False}]


# By llama.cpp's name: the pre-tokenizer's steps, and the BPE model's `ignore_merges`.
_KNOWN = {
    "gpt-2": ([_byte_level(True)], False),
    "smollm": ([{"type": "Digits", "individual_digits": True}, _byte_level(True)], False),
    "llama-bpe": ([_split(LLAMA3_PATTERN), _byte_level(False)], True),
    "qwen2": ([_split(QWEN2_PATTERN), _byte_level(False)], False),
}


KNOWN_NAMES = tuple(_KNOWN)


def ignores_merges(name: str) -> bool:
    """Whether llama.cpp, with this one of KNOWN_NAMES, takes a word that is in the vocabulary whole."""
    return _KNOWN[name][1]


def llama_cpp_name(spec: Json) -> str | None:
    """The `tokenizer.ggml.pre` with which llama.cpp reproduces this whole tokenizer.json, if we know of one."""
    model = spec["model"]
    unsupported = ("byte_fallback", "continuing_subword_prefix", "end_of_word_suffix")
    is_plain_bpe = model["type"] == "BPE" and not any(model.get(key) for key in unsupported)
    if not is_plain_bpe or components(spec["normalizer"]):
        return None
    return pre_tokenizer_name(spec)


def pre_tokenizer_name(spec: Json) -> str | None:
    """llama.cpp's name for this tokenizer.json's pre-tokenizer alone, whatever its normalizer is."""
    steps = [
        {k: v for k, v in step.items() if k != "trim_offsets"} for step in components(spec["pre_tokenizer"])
    ]
    found = (steps, bool(spec["model"].get("ignore_merges")))
    return next((name for name, known in _KNOWN.items() if known == found), None)
