"""Tiny tokenizers that between them have every stage that an experiment can change."""

import json
from string import ascii_letters, digits, punctuation

from common import XLMR
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from edgeproof.conformance.byte_level import to_characters
from edgeproof.models.locate import ModelFiles
from edgeproof.models.pre_tokenizers import LLAMA3_PATTERN

SPECIALS = ["<pad>", "<s>", "</s>", "<unk>", "<|im_start|>", "<|im_end|>"]
LETTERS = [
    *ascii_letters,
    *digits,
    *punctuation,
    *"éяσςΣßプフ中\u0301\u09cb\u309a\u1102\u1162\U00020000\ufb01",
]
WORDS = [
    "aa",
    "ab",
    "bc",
    "'s",
    "'S",
    "'d",
    "12",
    "34",
    "1234",
    " a",
    "  ",
    "a'",
    "a1",
    "a.",
    ".a",
    "\n\n",
    ".\n",
]


def _framed(tokenizer, second=0, specials=SPECIALS):
    tokenizer.add_special_tokens(specials)
    ends = [(token, tokenizer.token_to_id(token)) for token in ("<s>", "</s>")]
    pair = f"<s> $A </s> $B:{second} </s>:{second}"
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", pair, ends)
    return tokenizer


def _numbered(tokens):
    return {token: id for id, token in enumerate(dict.fromkeys(tokens))}


def byte_level(pattern=None, prefix=False, before=(), without="", **options):
    alphabet = sorted(set(pre_tokenizers.ByteLevel.alphabet()) - set(without))
    merges = [tuple(to_characters(word)) for word in WORDS if len(word) == 2] + [("12", "34")]
    # These merges cross a character's boundary, so the ids reveal how the pre-tokenizer classed it.
    merges += [("Ġ", "Â"), ("Ġ", "ï"), ("Ġ", "â"), ("a", "Ì"), ("a", "Â"), ("a", "Ã"), ("Ã", "©"), ("1", "Ã")]
    vocabulary = _numbered([*SPECIALS, *alphabet, *map("".join, merges), "abc", "[X]"])
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, **options))
    steps = [*before, *([pre_tokenizers.Split(Regex(pattern), "isolated")] if pattern else [])]
    last = pre_tokenizers.ByteLevel(add_prefix_space=prefix, use_regex=pattern is None)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence([*steps, last]), decoders.ByteLevel()
    return _framed(tokenizer)


def bert(**flags):
    entries = [*SPECIALS, *LETTERS, *(f"##{letter}" for letter in LETTERS), "interdisciplinary"]
    tokenizer = Tokenizer(models.WordPiece(_numbered(entries), unk_token="<unk>"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = (
        normalizers.BertNormalizer(**flags),
        pre_tokenizers.BertPreTokenizer(),
    )
    tokenizer.decoder = decoders.WordPiece(cleanup=False)
    return _framed(tokenizer, second=1)


def unigram():
    scores = dict.fromkeys([*SPECIALS, "▁", *LETTERS], -5.0) | {
        "▁a": -4.0,
        "ab": -11.0,
        "bc": -2.0,
        "zz": -3.0,
    }
    spec = json.loads(ModelFiles(XLMR).required("tokenizer.json").read_text())
    model = {"type": "Unigram", "unk_id": 3, "vocab": list(scores.items())}
    tokenizer = Tokenizer.from_str(
        json.dumps({key: spec[key] for key in ("normalizer", "pre_tokenizer", "decoder")} | {"model": model})
    )
    return _framed(tokenizer)


def fallback():
    entries = [*SPECIALS, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *LETTERS, "▁a"]
    tokenizer = Tokenizer(models.BPE(_numbered(entries), [("▁", "a")], unk_token="<unk>", byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
    return _framed(tokenizer)


def unknowns():
    return _framed(Tokenizer(models.BPE(_numbered([*SPECIALS, *LETTERS]), [], unk_token="<unk>")))


def large():
    tokenizer = unknowns()
    spec = json.loads(tokenizer.to_str())
    spec["model"]["vocab"] |= {f"w{id}": id for id in range(len(spec["model"]["vocab"]), 33_000)} | {
        "ü": 33_000
    }
    return Tokenizer.from_str(json.dumps(spec))


def normalized(normalizer):
    tokenizer = byte_level()
    tokenizer.normalizer = normalizer
    return tokenizer


def split_by(step):
    return byte_level(pattern="(?m).+", before=[step]) if step else byte_level(pattern=r"\p{L}|[^\p{L}]+")


_NORMALIZERS = [
    getattr(normalizers, name)()
    for name in ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "Strip", "StripAccents", "Nmt", "ByteLevel"]
]
_SPLITTERS = [
    getattr(pre_tokenizers, name)() for name in ["Digits", "Whitespace", "Punctuation", "UnicodeScripts"]
]
_SPLITTERS += [pre_tokenizers.CharDelimiterSplit("."), pre_tokenizers.FixedLength(1), None]
MAKERS = [
    byte_level,
    bert,
    unigram,
    fallback,
    unknowns,
    lambda: byte_level(LLAMA3_PATTERN, ignore_merges=True),
    lambda: byte_level(prefix=True, without="x"),
    lambda: bert(clean_text=False, handle_chinese_chars=False, lowercase=False),
    *(
        lambda each=each: normalized(each)
        for each in [*_NORMALIZERS, normalizers.Replace("a", "b"), normalizers.Prepend("b")]
    ),
    *(lambda each=each: split_by(each) for each in _SPLITTERS),
    large,
]
