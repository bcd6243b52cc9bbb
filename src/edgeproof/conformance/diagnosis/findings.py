"""A group of disagreements as the record that people read."""

from collections import Counter
from collections.abc import Iterable
from itertools import groupby, zip_longest
from os.path import commonprefix

import unicodedata2 as unicodedata
from fontTools.unicodedata import script, script_name

from edgeproof.conformance.builtin_corpus import ORDINARY, SENTENCES
from edgeproof.conformance.diagnosis.groups import Group
from edgeproof.conformance.diagnosis.laboratory import Laboratory
from edgeproof.conformance.protocol import characters_of, describe
from edgeproof.conformance.reference import Reference
from edgeproof.system.files import Record

NAMED_CHARACTERS = 12
_NAMELESS = {"Cc": "(control)", "Co": "(private use)", "Cn": "(unassigned)"}
CONTROL_NAMES = {"\0": "NULL", "\t": "TAB", "\n": "LINE FEED", "\r": "CARRIAGE RETURN", "\x85": "NEXT LINE"}


def code_point_names(text: str) -> list[str]:
    """A run of one character is named once."""
    names = []
    for character, run in groupby(text):
        fallback = CONTROL_NAMES.get(character, _NAMELESS.get(unicodedata.category(character), "(no name)"))
        count = len(list(run))
        names.append(
            f"U+{ord(character):04X} {unicodedata.name(character, fallback)}" + f" ×{count}" * (count > 1)
        )
    return names[:NAMED_CHARACTERS] + ["..."] * (len(names) > NAMED_CHARACTERS)


def reach(code_points: Iterable[int], sentences: Iterable[str]) -> Record:
    """Which characters, scripts and ordinary sentences a cause hits."""
    codes, hit = sorted(set(code_points)), set(sentences)
    runs = [[code for _, code in run] for _, run in groupby(enumerate(codes), lambda pair: pair[1] - pair[0])]
    scripts = Counter(script(chr(code)) for code in codes)
    names = {code: "unassigned or private" if code == "Zzzz" else script_name(code, code) for code in scripts}
    return {
        "code_point_count": len(codes),
        "code_point_ranges": [[run[0], run[-1]] for run in runs],
        "scripts": {names[code]: count for code, count in scripts.most_common()},
        "ordinary_text": {
            "share": len(hit) / len(ORDINARY),
            "total": len(ORDINARY),
            "sentences": sorted(hit),
            "languages": [language for language, own in SENTENCES.items() if hit.intersection(own)],
        },
    }


def _second_opinion(example: Record, laboratory: Laboratory) -> Record | None:
    replica, text = laboratory.original, example["text"]
    if not laboratory.sentencepiece or example["task"] != "encode" or "error" in example:
        return None
    if any(token.content in text for token in replica.added):
        return None  # SentencePiece knows nothing of added tokens.
    ids = laboratory.sentencepiece.encode(text)
    ids = [*replica.before, *ids, *replica.after] if example["add_special"] else ids
    side = (
        "candidate" if ids == example["actual"] else "reference" if ids == example["expected"] else "neither"
    )
    return {"ids": ids, "agrees_with": side}


def _alignment(example: Record, reference: Reference) -> Record:
    expected, actual = example["expected"], example["actual"]
    if example["task"] == "decode":
        return {"first_difference": len(commonprefix([expected, actual]))}

    def spelled(side: str) -> list[str]:
        tokens = [(reference.tokenizer.id_to_token(i) if i < 2**32 else None) or "?" for i in example[side]]
        mask = example.get(f"{side}_mask", [])
        tokens = [
            token + " (masked)" * (mask[index : index + 1] == [0]) for index, token in enumerate(tokens)
        ]
        if example.get("expected_segments") == example.get("actual_segments"):
            return tokens
        segments = zip_longest(tokens, example[f"{side}_segments"][: len(tokens)], fillvalue="none")
        return [f"{token} (segment {segment})" for token, segment in segments]

    tokens = {side: spelled(side) for side in ("expected", "actual")}
    first = min(len(commonprefix([expected, actual])), len(commonprefix(list(tokens.values()))))
    return {
        "first_difference": first,
        "expected_tokens": tokens["expected"],
        "actual_tokens": tokens["actual"],
    }


def extent(group: Group) -> Record:
    """A cause and all that it hits: what acceptance is judged on."""
    return {
        "id": group.id,
        "stage": group.stage,
        "cause": group.cause,
        "scope": group.scope,
        "count": group.count,
        "corpus_rows": group.corpus_rows,
        "inputs": group.inputs,
        "unlisted_inputs": group.unlisted_inputs,
        **reach(map(ord, group.characters), group.sentences),
    }


def finding(group: Group, reference: Reference, laboratory: Laboratory) -> Record:
    shrunk = sorted(group.examples.items(), key=lambda item: len(characters_of(item[0][1])))
    examples = [
        describe(mode, case, reference.answers(mode, [case])[0], actual) for (mode, case), actual in shrunk
    ]
    opinion = _second_opinion(examples[0], laboratory)
    return {
        **extent(group),
        **examples[0],
        "code_points": code_point_names(characters_of(shrunk[0][0][1])),
        **_alignment(examples[0], reference),
        "sentencepiece": opinion,
        "reference_is_odd_one_out": bool(opinion and opinion["agrees_with"] == "candidate"),
        "examples": examples,
    }


def by_importance(findings: Iterable[Record]) -> list[Record]:
    return sorted(
        findings, key=lambda found: (-found["ordinary_text"]["share"], -found["count"], found["id"])
    )


def merge_findings(findings: Iterable[Record]) -> list[Record]:
    """Join the findings of several shards by cause."""
    merged = []
    for _, same in groupby(sorted(findings, key=lambda f: (f["id"], len(f["text"]))), lambda f: f["id"]):
        group = list(same)
        codes = (
            code for f in group for first, last in f["code_point_ranges"] for code in range(first, last + 1)
        )
        sentences = (sentence for f in group for sentence in f["ordinary_text"]["sentences"])
        counts = {key: sum(f[key] for f in group) for key in ("count", "corpus_rows", "unlisted_inputs")}
        inputs = {key: preview for f in group for key, preview in f["inputs"].items()}
        merged.append(group[0] | counts | {"inputs": inputs} | reach(codes, sentences))
    return by_importance(merged)
