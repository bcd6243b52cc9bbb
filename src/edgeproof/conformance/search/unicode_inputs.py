"""Inputs derived from Unicode, whatever the tokenizer."""

import random
from collections.abc import Iterator
from functools import cache
from itertools import product

import unicodedata2 as unicodedata

from edgeproof.conformance.builtin_corpus import (
    CODE,
    CONTRACTIONS,
    EMOJI,
    INVISIBLES,
    ODD_LETTERS,
    ORDINARY,
    SPACES,
)

SCALAR_VALUES, MIXTURES = 1_112_064, 60_000
MARKS = "\u0300\u0301\u0308\u0323\u0327\u0345\u093c\u3099\u200d\ufe0f\u20e3"
# Every assigned character outside the ideographs and private use lies in one of these.
_VARIED = [range(0x3400), range(0xA000, 0xAC00), range(0xD7A4, 0xD800), range(0xF900, 0x17000)]
_VARIED += [range(0x1AF00, 0x20000), range(0x2F800, 0x2FA20), range(0xE0000, 0xE0200)]
CONTEXTS = (
    "{0}", "a{0}", "{0}a", "a{0}b", " {0}", "{0} ", "a {0} b", "1{0}234", "{0}{0}", "{0}{0}{0}a", "{0}'s",
    "'{0}", "{0}\n", "\n{0}a", ".{0}.", "a  {0}", "a{0}  b", "中{0}文",
)  # fmt: skip


def in_context(character: str) -> str:
    """A text whose ids reveal the character's class. It follows a space and a letter, and precedes 's and digits."""
    return f" {character}'s{character}123"


def swept_character(text: object) -> str | None:
    """The inverse of `in_context`. None for any other input."""
    return text[1] if isinstance(text, str) and len(text) == 8 and text == in_context(text[1]) else None


@cache
def _varied() -> list[str]:
    return [chr(code) for block in _VARIED for code in block]


def sweep() -> Iterator[str]:
    """Every Unicode scalar value once. Ideographs, private use and unassigned planes come last."""
    done = bytearray(0x110000)
    done[0xD800:0xE000] = b"\1" * 0x800
    for block in (*_VARIED, range(0xAC00, 0xD7A4), range(0x110000)):
        for code in block:
            if not done[code]:
                done[code] = 1
                yield in_context(chr(code))


def class_edges() -> Iterator[str]:
    """The characters at which a hand-written range or an old table would go wrong."""
    previous = ("", "")
    for character in _varied():
        if (category := unicodedata.category(character)) != previous[1] and previous[0]:
            yield from (in_context(previous[0]), in_context(character))
        previous = (character, category)
    ideographs = (
        0x3400, 0x4DC0, 0x4E00, 0xA000, 0xAC00, 0xD7A4, 0xE001, 0xF900, 0x20000, 0x2A6E0, 0x2A700, 0x2B740,
    )  # fmt: skip
    for edge in (*ideographs, 0x2B820, 0x2B920, 0x2CEB0, 0x2EBF0, 0x30000, 0x31350, 0xF0000, 0x10FFFF):
        yield from (in_context(chr(edge - 1)), in_context(chr(edge)))


def starts_and_ends() -> Iterator[str]:
    """Spaces, controls and Latin-1 in many contexts, each a text of its own."""
    invisible = [
        c for c in _varied() if c < "\U00010000" and unicodedata.category(c) in ("Zs", "Zl", "Zp", "Cf")
    ]
    characters = dict.fromkeys(
        [*SPACES, *INVISIBLES, *ODD_LETTERS, *EMOJI, *map(chr, range(256)), *invisible]
    )
    return (context.format(character) for context in CONTEXTS for character in characters)


def class_sequences() -> Iterator[str]:
    """Every short sequence of the classes that pre-tokenizer patterns tell apart."""
    for word, ending in product(("", "he", "I", " "), CONTRACTIONS):
        yield from (
            word + case(ending) + rest for case in (str, str.upper, str.title) for rest in ("", "x", " a")
        )
    for length in (2, 3, 4):
        yield from map("".join, product("aA1 \n\r\t's.é中/", repeat=length))
    yield from map("".join, product(" \n\ra.", repeat=5))


def ascii_pairs() -> Iterator[str]:
    printable = [chr(code) for code in range(33, 127)]
    return (f" {first}{second}" for first, second in product(printable, repeat=2))


def normal_forms() -> Iterator[str]:
    for first, second in product(MARKS, repeat=2):
        yield from (f" a{first}{second}", f" {first}{second}")
    for base, mark in product([*ODD_LETTERS, *EMOJI, *"aeoAΑиか가1 ."], MARKS):
        yield f" {base}{mark}"
    for lead, vowel, tail in product("\u1100\u1112", "\u1161\u1175", ("", "\u11a8", "\u11ab", "\u11c2")):
        yield from (f" {lead}{vowel}{tail}", f" {unicodedata.normalize('NFC', lead + vowel)}{tail}")
    for character in _varied():
        if unicodedata.decomposition(character):
            yield from (f" {unicodedata.normalize('NFD', character)}", f" {character}\u0300")
        if character.swapcase() != character:
            yield from (f" Α{character}", f" {character}{character.swapcase()}")
        if unicodedata.combining(character):
            yield f" a{character}\u0323\u0334"


def lengths(limits: list[int]) -> Iterator[str]:
    """Words, runs and texts around the tokenizer's own limits and common buffer sizes."""
    for character, count in product(" \n\t0a.=-é中😀\U000f0000", range(2, 35)):
        yield f"x{character * count}y"
    sizes = sorted({50, 64, 100, 128, 200, 256, 512, 1024, *limits})
    for size, unit in product(sizes, ("a", "é", "я", "e\u0301", "7", "中", "\U0001d400", "ab", "a ")):
        if size <= 4096:
            yield from (unit * (size + step) for step in (-1, 0, 1))
    yield from ("1234567890" * 30, *("x" * pad + "😀é" * 700 for pad in range(4)))


def long_inputs(limits: list[int]) -> Iterator[str]:
    prose = " ".join(ORDINARY + CODE)
    yield from (prose * 2, "\n".join(ORDINARY) * 8)
    yield from (character * 50_000 for character in "a 0\n!中")
    yield from ("a " * (limit + 2) for limit in limits if 4096 < limit <= 1 << 17)
    yield from ("word " * 70_000, prose * 30)


def mixtures(rng: random.Random, tokens: list[str], added: list[str], count: int = MIXTURES) -> Iterator[str]:
    words = " ".join(ORDINARY + CODE).split()
    ascii_characters = [chr(code) for code in range(32, 127)]
    sources = [words, tokens or words, tokens or words, ascii_characters, SPACES, [" "], list("0123456789")]
    sources += [CONTRACTIONS, ODD_LETTERS, EMOJI, INVISIBLES, list(MARKS), added or words, _varied()]
    for _ in range(count):
        chosen = rng.sample(sources, rng.randint(1, 4))
        text = "".join(rng.choice(rng.choice(chosen)) for _ in range(rng.randint(2, 8)))
        yield text.upper() if rng.random() < 0.05 else text
