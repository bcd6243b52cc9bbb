"""Experiments on the normalizer and the pre-tokenizer."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import unicodedata2 as unicodedata

from edgeproof.conformance.byte_level import to_characters
from edgeproof.conformance.diagnosis.experiment import (
    NORMALIZER,
    PRE_TOKENIZER,
    CharacterEdit,
    Edit,
    Experiment,
    rule,
    swapping,
    then,
)
from edgeproof.conformance.diagnosis.replica import Normalizer, Replica, Splitter
from edgeproof.conformance.diagnosis.sentencepiece import SentencePiece
from edgeproof.conformance.protocol import Case, characters_of
from edgeproof.models.pre_tokenizers import GPT2_PATTERN, LLAMA3_PATTERN, QWEN2_PATTERN

SUSPECTS = 4
# Characters that every Unicode version puts in the class, and that no real input is likely to hold.
STAND_INS = {
    "a letter": "\u02ac",
    "a digit": "\u07c9",
    "white space": "\u205f",
    "a symbol": "\u2318",
    "punctuation": "\u2e18",
}


def suspects(case: Case) -> list[str]:
    """The input's least ordinary characters. Beside a rare one, an apostrophe is only a witness."""
    characters = dict.fromkeys(characters_of(case))
    rare = [c for c in characters if not " " <= c <= "~"]
    return sorted(rare or characters, key=lambda c: (c.isalnum(), c in " '"))[:SUSPECTS]


def _each_character(id: str, stage: str, change: str, *makers: Callable[[str], Edit]) -> Experiment:
    def edits(_replica: Replica, case: Case, _actual: bytes) -> Iterator[Edit]:
        return (CharacterEdit(suspect, make(suspect)) for suspect in suspects(case) for make in makers)

    return Experiment(id, stage, change, edits, "local")


def _first(function: Callable[[str], str]) -> Edit:
    return lambda replica: replace(replica, normalizers=(Normalizer({}, function), *replica.normalizers))


def _last(function: Callable[[str], str]) -> Edit:
    return lambda replica: replace(replica, normalizers=(*replica.normalizers, Normalizer({}, function)))


def _each(function: Callable[[str], str]) -> Callable[[str], str]:
    return lambda text: "".join(map(function, text))


def _reconfigured(field: str, kind: str, **changes: object) -> Edit:
    make = Normalizer.of if field == "normalizers" else Splitter.of
    return swapping(field, kind, lambda step: [make(step.spec | changes)])


def _normalizer_rules(replica: Replica, sentencepiece: SentencePiece | None) -> Iterator[Experiment]:
    for kind, step in {step.spec["type"]: step for step in replica.normalizers}.items():
        name = "the precompiled character map" if kind == "Precompiled" else kind
        if kind == "BertNormalizer":
            accents = (
                step.spec["lowercase"] if step.spec["strip_accents"] is None else step.spec["strip_accents"]
            )
            flags = {key: step.spec[key] for key in ("clean_text", "handle_chinese_chars", "lowercase")}
            flags["strip_accents"] = accents
            for flag, on in flags.items():
                state = "off" if on else "on"
                edit = _reconfigured("normalizers", kind, **flags | {flag: not on})
                yield rule(
                    f"{flag.replace('_', '-')}-{state}", NORMALIZER, f"{flag} is switched {state}", edit
                )
            continue
        yield rule(
            f"{kind.lower()}-off",
            NORMALIZER,
            f"{name} is switched off",
            swapping("normalizers", kind, lambda _: []),
        )
        if kind == "Precompiled":
            ways = [*([sentencepiece.normalize] if sentencepiece else []), _each(step.run)]
            edits = (swapping("normalizers", kind, lambda _, way=way: [Normalizer({}, way)]) for way in ways)  # type: ignore[misc]
            yield rule(
                "charsmap-by-longest-match",
                NORMALIZER,
                f"{name} is applied by longest match, not to whole graphemes",
                *edits,
            )
    for form in ("NFC", "NFD", "NFKC", "NFKD"):
        function = partial(unicodedata.normalize, form)
        yield rule(
            f"{form.lower()}-added",
            NORMALIZER,
            f"{form} is applied as well",
            _first(function),
            _last(function),
        )
    head = _each(lambda c: unicodedata.normalize("NFD", c)[0])
    yield rule(
        "nfd-incomplete",
        NORMALIZER,
        "NFD keeps only the first code point of each decomposition",
        _first(head),
    )
    if replica.normalize("A").endswith("a"):
        yield rule("final-sigma", NORMALIZER, "a word's last Σ is lowercased to ς", _first(str.lower))
    else:
        lowercase = (_first(str.lower), _first(_each(str.lower)))
        yield rule("lowercase-added", NORMALIZER, "the text is lowercased", *lowercase)
    yield rule("casefold-added", NORMALIZER, "the text is case-folded", _first(str.casefold))
    bare = _each(
        lambda c: "".join(p for p in unicodedata.normalize("NFD", c) if unicodedata.category(p) != "Mn")
    )
    yield rule("accents-stripped", NORMALIZER, "accents are stripped", _first(bare))
    unmarked = _each(lambda c: "" if unicodedata.category(c).startswith("M") else c)
    yield rule(
        "marks-stripped", NORMALIZER, "every mark is stripped, spacing marks included", _last(unmarked)
    )
    yield rule(
        "text-trimmed",
        NORMALIZER,
        "white space is trimmed from the text",
        *(then("prepare", f) for f in (str.strip, str.lstrip, str.rstrip)),
    )
    separators = then("prepare", partial(re.sub, "[\x1c-\x1f]", " "))
    change = "U+001C to U+001F count as white space, as they do in Python and Java"
    yield rule("separators-as-space", NORMALIZER, change, separators)
    runs = (then("prepare", partial(re.sub, pattern, " ")) for pattern in (" +", r"\s+"))
    yield rule("spaces-collapsed", NORMALIZER, "each run of white space becomes one space", *runs)
    ends = (then("prepare", partial(re.sub, pattern, "\n")) for pattern in ("\r\n", "\r\n?"))
    yield rule("line-ends-converted", NORMALIZER, "CRLF becomes LF", *ends)
    yield rule(
        "cut-at-nul",
        NORMALIZER,
        "the text ends at its first NUL",
        then("prepare", lambda text: text.partition("\0")[0]),
    )
    yield rule(
        "bom-removed",
        NORMALIZER,
        "a leading byte-order mark is removed",
        then("prepare", lambda text: text.removeprefix("\ufeff")),
    )
    astral = (
        then("prepare", partial(re.sub, "[\U00010000-\U0010ffff]", s))
        for s in ("\ufffd" * 2, "??", "\ufffd" * 6, "\ufffd", "?")
    )
    yield rule(
        "surrogates-broken", NORMALIZER, "characters past U+FFFF are broken, as UTF-16 halves are", *astral
    )


def _with_pattern(pattern: str) -> Edit:
    def edit(replica: Replica) -> Replica:
        split = Splitter.of(
            {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        )
        replica = swapping("splitters", "Split", lambda _: [])(replica)
        return swapping(
            "splitters", "ByteLevel", lambda s: [split, Splitter.of(s.spec | {"use_regex": False})]
        )(replica)

    return edit


def _pattern_rules(replica: Replica) -> Iterator[Experiment]:
    own = next(
        (s.spec["pattern"].get("Regex") for s in replica.splitters if s.spec["type"] == "Split"), GPT2_PATTERN
    )
    if own is None:
        return
    slips = {
        "contraction-case": (
            "the case of contractions is treated otherwise",
            [("(?i:", "(?:"), ("'s|'t|'re|'ve|'m|'ll|'d", "(?i:'s|'t|'re|'ve|'m|'ll|'d)")],
        ),
        "contraction-missing": (
            "a contraction is left out of the pattern",
            [(f"|{c}", "") for c in ("'t", "'re", "'ve", "'m", "'ll", "'d")] + [("'s|", "")],
        ),
        "space-lookahead-off": (
            "the pattern's look-ahead after white space is dropped",
            [(r"\s+(?!\S)|", "")],
        ),
        "digit-grouping": (
            "digits are grouped otherwise",
            [
                (rf"\p{{N}}{old}|", rf"\p{{N}}{new}|")
                for old in ("+", "", "{1,3}")
                for new in ("+", "", "{1,3}")
            ],
        ),
    }
    for id, (change, swaps) in slips.items():
        patterns = dict.fromkeys(own.replace(old, new) for old, new in swaps if old in own and old != new)
        yield rule(id, PRE_TOKENIZER, change, *map(_with_pattern, patterns))
    for name, pattern in (("GPT-2", GPT2_PATTERN), ("Llama-3", LLAMA3_PATTERN), ("Qwen2", QWEN2_PATTERN)):
        if pattern != own:
            yield rule(
                f"{name.lower()}-pattern",
                PRE_TOKENIZER,
                f"{name}'s pre-tokenizer pattern is used",
                _with_pattern(pattern),
            )


def _splitter_rules(replica: Replica) -> Iterator[Experiment]:
    for kind, step in {step.spec["type"]: step for step in replica.splitters}.items():
        off = swapping("splitters", kind, lambda _: [])
        if kind == "Metaspace":
            marker = step.spec["replacement"]
            ways = (off, _reconfigured("splitters", kind, prepend_scheme="never"))
            yield rule("word-marker-off", PRE_TOKENIZER, f"no {marker} is put before a word", *ways)
            other = "first" if step.spec["prepend_scheme"] == "always" else "always"
            change = f"the {marker} after an added token is {'left out' if other == 'first' else 'put in'}"
            yield rule(
                "prefix-space-after-added-token",
                PRE_TOKENIZER,
                change,
                _reconfigured("splitters", kind, prepend_scheme=other),
                partial(_marker_only_at_start, marker),
            )
        elif kind == "ByteLevel":
            for flag in ("add_prefix_space", "use_regex"):
                state = "off" if step.spec[flag] else "on"
                edit = _reconfigured("splitters", kind, **{flag: not step.spec[flag]})
                yield rule(
                    f"{flag.replace('_', '-')}-{state}", PRE_TOKENIZER, f"{flag} is switched {state}", edit
                )
            yield from _pattern_rules(replica)
        elif kind == "BertPreTokenizer":
            edit = swapping("splitters", kind, lambda _: [Splitter.of({"type": "WhitespaceSplit"})])
            yield rule("punctuation-not-split", PRE_TOKENIZER, "words are split on white space alone", edit)
        else:
            yield rule(f"{kind.lower()}-off", PRE_TOKENIZER, f"the {kind} pre-tokenizer is switched off", off)


def _marker_only_at_start(marker: str, replica: Replica) -> Replica:
    def split(text: str, first: bool) -> list[str]:
        pieces = replica.split(text, first)
        return (
            pieces
            if first or not pieces or text[0].isspace()
            else [pieces[0].removeprefix(marker), *pieces[1:]]
        )

    return replace(replica, splitters=(Splitter({}, split),))


def _left_alone(character: str, kept: str) -> Edit:
    def edit(replica: Replica) -> Replica:
        spared = Normalizer({}, lambda text: kept.join(map(replica.normalize, text.split(character))))
        return replace(replica, normalizers=(spared,))

    return edit


def _treated_as(stand_in: str, character: str) -> Edit:
    def edit(replica: Replica) -> Replica:
        spell = to_characters if any(s.spec.get("type") == "ByteLevel" for s in replica.splitters) else str

        def split(text: str, first: bool) -> list[str]:
            pieces = replica.split(text.replace(character, stand_in), first)
            # In order, since another such edit may have put in the same stand-in.
            originals = (spell(each) for each in text if each in (character, stand_in))
            restore = partial(re.sub, re.escape(spell(stand_in)), lambda found: next(originals, found[0]))
            return list(map(restore, pieces))

        return replace(replica, splitters=(Splitter({}, split),))

    return edit


def _replaced(new: str, character: str) -> Edit:
    return then("prepare", lambda text: text.replace(character, new))


def _joined(replica: Replica, case: Case, _actual: bytes) -> Iterator[Edit]:
    for at in range(min(len(replica.split(replica.normalize(characters_of(case)))), 8) - 1):
        yield then("repiece", lambda p, at=at: [*p[:at], "".join(p[at : at + 2]), *p[at + 2 :]])  # type: ignore[misc]


def text_experiments(replica: Replica, sentencepiece: SentencePiece | None) -> Iterator[Experiment]:
    yield from _splitter_rules(replica)
    yield from _normalizer_rules(replica, sentencepiece)
    yield _each_character("character-dropped", NORMALIZER, "the character is dropped", partial(_replaced, ""))
    ways = (lambda c: _left_alone(c, c), lambda c: _left_alone(c, c.lower()))
    yield _each_character("character-kept", NORMALIZER, "the character is kept instead of normalized", *ways)
    for name, stand_in in STAND_INS.items():
        id = f"character-as-{name.removeprefix('a ').replace(' ', '-')}"
        change = f"the character counts as {name}, as under another class table or Unicode version"
        yield _each_character(id, PRE_TOKENIZER, change, partial(_treated_as, stand_in))
    yield _each_character(
        "character-becomes-space", NORMALIZER, "the character becomes a space", partial(_replaced, " ")
    )
    marks = (partial(_replaced, mark) for mark in ("\ufffd", "?"))
    yield _each_character("character-replaced", NORMALIZER, "the character becomes U+FFFD or ?", *marks)
    yield Experiment(
        "pieces-joined", PRE_TOKENIZER, "one of the pre-tokenizer's splits is left out", _joined, "local"
    )
