"""Experiments on added tokens and on the model."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import groupby, pairwise
from typing import Any

from edgeproof.conformance.diagnosis.experiment import (
    ADDED_TOKENS,
    MODEL,
    Edit,
    Experiment,
    rule,
    setting,
    then,
)
from edgeproof.conformance.diagnosis.replica import Ids, Replica, build, model_function
from edgeproof.conformance.protocol import Case, characters_of, column_ids

Merge = tuple[str, str]


def _flipped(flag: str, content: str) -> Edit:
    def flip(token: Any) -> Any:
        return token._replace(**{flag: not getattr(token, flag)}) if token.content == content else token

    return lambda replica: replace(replica, added=tuple(map(flip, replica.added)))


def _without(content: str) -> Edit:
    return lambda replica: replace(replica, added=tuple(t for t in replica.added if t.content != content))


def _each_added(id: str, change: str, make: Callable[[str], Edit]) -> Experiment:
    def edits(replica: Replica, case: Case, _actual: bytes) -> Iterator[Edit]:
        text = characters_of(case) + replica.normalize(characters_of(case))
        return (make(token.content) for token in replica.added if token.content in text)

    return Experiment(id, ADDED_TOKENS, change, edits, "local")


def added_token_experiments() -> Iterator[Experiment]:
    yield rule(
        "special-never-parsed",
        ADDED_TOKENS,
        "special tokens in the text are never parsed",
        setting(parse_special=False),
    )
    yield rule(
        "special-always-parsed",
        ADDED_TOKENS,
        "special tokens are parsed even when that is switched off",
        setting(parse_special=True),
    )
    yield rule(
        "added-token-any-case",
        ADDED_TOKENS,
        "added tokens match in any letter case",
        setting(added_flags=re.IGNORECASE),
    )
    for flag in ("lstrip", "rstrip", "single_word", "normalized"):
        id = f"added-token-{flag.replace('_', '-')}"
        yield _each_added(id, f"the added token's `{flag}` flag is reversed", partial(_flipped, flag))
    yield _each_added("added-token-missing", "the added token is treated as plain text", _without)


def _model_with(replica: Replica, **changes: object) -> Edit:
    """Building a model takes up to a second, so it waits until an input reaches it."""
    spec = replica.stages.spec["model"]
    fused = replica.unknown if spec["type"] == "Unigram" else None
    built = cache(lambda: model_function(build("model", spec | changes), fused))
    return setting(model=lambda piece: built()(piece))


def _longest_match(replica: Replica) -> Edit:
    vocabulary = replica.stages.tokenizer.get_vocab(with_added_tokens=False)
    longest = max(map(len, vocabulary))

    def model(piece: str) -> Ids:
        ids, start = [], 0
        while start < len(piece):
            ends = range(min(len(piece), start + longest), start, -1)
            end = next((end for end in ends if piece[start:end] in vocabulary), start + 1)
            ids.append(vocabulary.get(piece[start:end], replica.unknown or 0))
            start = end
        return ids

    return setting(model=model)


def _bpe_experiments(replica: Replica) -> Iterator[Experiment]:
    spec, lookup = replica.stages.spec["model"], replica.stages.tokenizer.model.token_to_id
    if spec["ignore_merges"]:
        yield rule(
            "ignore-merges-off",
            MODEL,
            "ignore_merges is switched off",
            _model_with(replica, ignore_merges=False),
        )
    else:
        whole = setting(
            model=lambda piece: replica.model(piece) if lookup(piece) is None else [lookup(piece)]
        )
        yield rule("ignore-merges-on", MODEL, "ignore_merges is switched on", whole)
    if replica.unknown is not None:
        flipped = _model_with(replica, fuse_unk=not spec["fuse_unk"])
        yield rule("fuse-unk-reversed", MODEL, "fuse_unk is reversed", flipped)
    else:

        def around_gaps(piece: str) -> Ids:
            runs = groupby(piece, lambda symbol: lookup(symbol) is not None)
            return [token for known, run in runs if known for token in replica.model("".join(run))]

        change = "a byte that the vocabulary lacks keeps its neighbours from merging"
        yield rule("missing-byte-blocks-merge", MODEL, change, setting(model=around_gaps))
    ranks = cache(lambda: {tuple(merge): rank for rank, merge in enumerate(spec["merges"])})

    def merge(
        piece: str, skip: Merge | None = None, direction: int = 1, log: list[Merge] | None = None
    ) -> Ids:
        symbols = list(piece)
        while options := [
            (ranks()[p], direction * i) for i, p in enumerate(pairwise(symbols)) if p != skip and p in ranks()
        ]:
            at = abs(min(options)[1])
            if log is not None:
                log.append((symbols[at], symbols[at + 1]))
            symbols[at : at + 2] = [symbols[at] + symbols[at + 1]]
        return list(map(lookup, symbols))

    def without_each_merge(current: Replica, case: Case, _actual: bytes) -> Iterator[Edit]:
        used: list[Merge] = []
        for piece in current.split(current.normalize(characters_of(case))):
            merge(piece, log=used)
        return (setting(model=partial(merge, skip=skip)) for skip in list(dict.fromkeys(reversed(used)))[:24])

    from_right = [setting(model=partial(merge, direction=-1))]
    yield Experiment(
        "merges-from-right", MODEL, "equal merges are applied from the right", lambda *_: from_right, "local"
    )
    yield Experiment("merge-missing", MODEL, "one merge is left out", without_each_merge, "local")


def _wordpiece_experiments(replica: Replica) -> Iterator[Experiment]:
    limit = replica.stages.spec["model"]["max_input_chars_per_word"]
    unlimited = _model_with(replica, max_input_chars_per_word=1 << 30)

    def other_limits(_replica: Replica, case: Case, _actual: bytes) -> Iterator[Edit]:
        if (length := len(characters_of(case))) > limit:
            yield unlimited
        elif length >= 10:
            yield setting(
                model=lambda piece: [replica.unknown] if len(piece) >= length else replica.model(piece)
            )

    change = f"the limit of {limit} characters a word is another, or none"
    yield Experiment("word-length-limit", MODEL, change, other_limits, "local")
    lookup, prefix = (
        replica.stages.tokenizer.model.token_to_id,
        replica.stages.spec["model"]["continuing_subword_prefix"],
    )

    def partly_unknown(piece: str, start: int = 0) -> Ids:
        if start == len(piece) or len(piece) > limit:
            return [] if start else replica.model(piece)
        found = (
            (lookup(prefix * bool(start) + piece[start:end]), end) for end in range(len(piece), start, -1)
        )
        token, end = next(
            (match for match in found if match[0] is not None), (replica.unknown or 0, start + 1)
        )
        return [token, *partly_unknown(piece, end)]

    change = "only the unknown character, not its whole word, becomes the unknown token"
    yield rule("unknown-per-character", MODEL, change, setting(model=partly_unknown))


def _unigram_experiments(replica: Replica) -> Iterator[Experiment]:
    vocabulary = replica.stages.spec["model"]["vocab"]
    yield rule(
        "unknowns-not-fused",
        MODEL,
        "a run of unknown characters gives one id each",
        setting(fuse_unknown=False),
    )
    special = {token.id for token in replica.added if token.special}
    hidden = [[f"\U0010fffe{i}", entry[1]] if i in special else entry for i, entry in enumerate(vocabulary)]
    unmatchable = _model_with(replica, vocab=hidden)

    def edits(current: Replica, case: Case, _actual: bytes) -> list[Edit]:
        text = current.normalize(characters_of(case))
        return [unmatchable] if any(token.content in text for token in current.added) else []

    yield Experiment(
        "model-skips-special", MODEL, "the model itself cannot match a special token's spelling", edits
    )

    def text_and_score(ids: Ids) -> tuple[str, float]:
        entries = [vocabulary[i] if i < len(vocabulary) else (str(i), 0) for i in ids]
        return "".join(piece for piece, _ in entries), float(f"{sum(score for _, score in entries):.5g}")

    tie = [setting(blur_ids=text_and_score)]
    change = "a tie between equally likely segmentations is broken the other way"
    yield Experiment("unigram-tie", MODEL, change, lambda *_: tie, "local", ("encode",))


def _offset(replica: Replica, case: Case, actual: bytes) -> Iterator[Edit]:
    body, ids = replica.body(characters_of(case)), column_ids(actual.partition(b"\t")[0])
    special = {replica.unknown, *(token.id for token in replica.added)}
    for step in {a - b for a in ids[:3] for b in body[:1] if 0 < abs(a - b) <= 1024}:
        yield then("edit_body", lambda body, step=step: [i if i in special else i + step for i in body])  # type: ignore[misc]
        yield then("edit_ids", lambda ids, step=step: [i + step for i in ids])  # type: ignore[misc]


def model_experiments(replica: Replica) -> Iterator[Experiment]:
    spec = replica.stages.spec["model"]
    by_kind = {"BPE": _bpe_experiments, "WordPiece": _wordpiece_experiments, "Unigram": _unigram_experiments}
    if spec["type"] != "WordPiece":
        yield rule(
            "longest-match",
            MODEL,
            "the model takes the longest match, from the left",
            _longest_match(replica),
        )
    if spec.get("byte_fallback"):
        yield rule(
            "byte-fallback-off",
            MODEL,
            "byte fallback is switched off",
            _model_with(replica, byte_fallback=False),
        )
    if replica.unknown is not None:
        dropped = then("edit_body", lambda ids: [i for i in ids if i != replica.unknown])
        yield rule("unknowns-dropped", MODEL, "unknown tokens are dropped", dropped)
    if spec["type"] in by_kind:
        yield from by_kind[spec["type"]](replica)
    yield Experiment("id-offset", MODEL, "every id is shifted by the same amount", _offset, "fitted")
