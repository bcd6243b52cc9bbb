"""The details of a tokenizer that fill the placeholders in the catalogue's sentences."""

import json
from collections.abc import Iterable

from edgeproof.conformance.diagnosis.experiment import Details, Ids
from edgeproof.conformance.diagnosis.tokenizer.replica import Replica
from edgeproof.models.pre_tokenizers import GPT2_PATTERN
from edgeproof.models.tokenizer_metadata import components
from edgeproof.system.files import Json
from edgeproof.system.text import escape

_MODEL_RULES = {
    "BPE": "Start from single symbols, and keep joining the adjacent pair that comes first in `merges`, leftmost first.",
    "Unigram": "Of all the ways to cut a piece into entries, take the one whose scores add up highest (Viterbi).",
    "WordPiece": "Take the longest entry from the left, with the prefix on each but a word's first.",
}
_TRUNCATION_RULES = {
    "longest_first": (
        "Keep the template's {frame} tokens. If the shorter side fits in half of the rest, cut only the longer. "
        "Otherwise give each side half. An odd token goes to the longer side, or to the document if they are equal."
    ),
    "only_first": "Keep the template's {frame} tokens and the whole document, and cut the end off the query.",
    "only_second": "Keep the template's {frame} tokens and the whole query, and cut the end off the document.",
}


def described(steps: Iterable[Json]) -> str:
    """The steps as tokenizer.json writes them."""
    return ", ".join(json.dumps(step, ensure_ascii=False)[:200] for step in steps)


def own_pattern(replica: Replica) -> str | None:
    """The regular expression that the reference splits with."""
    steps = components(replica.stages.spec["pre_tokenizer"])
    return next((step["pattern"].get("Regex") for step in steps if step["type"] == "Split"), GPT2_PATTERN)


def spelled(replica: Replica, ids: Iterable[int]) -> str:
    return " ".join(f"{escape(replica.reference.spellings.get(id, '?'), 40)} ({id})" for id in ids)


def _layout(replica: Replica, *parts: Ids | str) -> str:
    return " ".join(
        filter(None, (part if isinstance(part, str) else spelled(replica, part) for part in parts))
    )


def tokenizer_details(replica: Replica) -> Details:
    spec, (before, between, after) = replica.stages.spec, replica.pair_template
    normalizers = [step["type"] for step in components(spec["normalizer"])]
    truncation = _TRUNCATION_RULES[replica.reference.options.truncation]
    return {
        "normalizing": f"Its normalizer is {', '.join(normalizers)}, and no more."
        if normalizers
        else "It has no normalizer.",
        "pattern": own_pattern(replica),
        "model_rule": _MODEL_RULES.get(spec["model"]["type"], "Look each word up whole."),
        "unknown": "none" if replica.unknown is None else spelled(replica, [replica.unknown]),
        "text_layout": _layout(replica, replica.before, "TEXT", replica.after),
        "pair_layout": _layout(replica, before, "QUERY", between, "DOCUMENT", after),
        "truncation_rule": truncation.format(frame=len(before + between + after)),
    }
