"""What each weight type has cost a model, against the best weights at hand."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from edgeproof.bench.rig import CHARACTERS_PER_TOKEN, Rig, open_rig
from edgeproof.bench.runner import RunnerFailed
from edgeproof.config.schema import INSTALLED, Target
from edgeproof.llama.native import Build
from edgeproof.models.quantize import stored_weight_type
from edgeproof.system.files import Record, content_key
from edgeproof.system.progress import say

WINDOW_TOKENS = 512


def _windows(text: str, tokens: int) -> list[str]:
    """Passages spread over the whole text, so that no one topic decides."""
    size = WINDOW_TOKENS * CHARACTERS_PER_TOKEN
    count = min(math.ceil(tokens / WINDOW_TOKENS), math.ceil(len(text) / size))
    starts = (index * len(text) // count for index in range(count))
    return [text[start : start + size] for start in starts]


def _predictions(rig: Rig, weights: str, verb: str, tokens: int) -> list[Record]:
    say(f"Scoring the weights: {weights}")
    found = [
        rig.predict(rig.baseline(weights), window, verb, f"weights-{index}", min(tokens, WINDOW_TOKENS))
        for index, window in enumerate(_windows(rig.text, tokens))
    ]
    if not any(found):
        raise RunnerFailed("the model has no tokenizer, or the text is empty")
    return list(filter(None, found))


def _totals(predictions: Sequence[Record]) -> Record:
    return {key: sum(each[key] for each in predictions) for key in ("tokens", "non_finite")}


def _own_score(predictions: Sequence[Record]) -> Record:
    totals = _totals(predictions)
    return totals | {"perplexity": _exp(sum(each["nats"] for each in predictions) / totals["tokens"])}


def _compared_score(predictions: Sequence[Record]) -> Record:
    totals = _totals(predictions)
    if totals["non_finite"]:
        return totals
    tokens = [each["tokens"] for each in predictions]
    means = {key: fmean([each[key] for each in predictions], tokens) for key in ("kl", "top1")}
    for key in ("perplexity", "perplexity_ratio"):
        # The runner writes null for a value that overflows.
        logs = [math.inf if each[key] is None else math.log(max(each[key], 1e-300)) for each in predictions]
        means[key] = _exp(fmean(logs, tokens))
    return totals | means


def _exp(value: float) -> float:
    """Capped, since JSON has no infinity."""
    return math.exp(min(value, 700))


def score_weights(rig: Rig, tokens: int, best: str | None = None) -> dict[str, Record]:
    """A score for each of the rig's weight types. Unless `best` names the yardstick, it is the largest file."""
    best = best or max(rig.models, key=rig.model_bytes)
    scores: dict[str, Record] = {}
    for weights in sorted(rig.models, key=lambda weights: weights != best):
        score: Record = {"against": None if weights == best else best, "text": content_key(rig.text)}
        try:
            if weights == best:
                score |= _own_score(_predictions(rig, weights, "reference", tokens))
            elif scores[best]["obstacle"]:
                raise RunnerFailed(scores[best]["obstacle"])
            else:
                score |= _compared_score(_predictions(rig, weights, "score-prefill", tokens))
            score["obstacle"] = "the logits are not finite" if score["non_finite"] else None
        except RunnerFailed as failure:
            score["obstacle"] = str(failure)
        scores[weights] = score
    return scores


def score_on_this_machine(
    models: Mapping[str, Path], unquantized: Path | None, text: str | None, tokens: int
) -> dict[str, Record]:
    """Against `unquantized` where there is one, which is then not among the results."""
    yardstick = {}
    if unquantized:
        declared = stored_weight_type(unquantized)
        yardstick["the unquantized model" if declared in models else declared] = unquantized
    with open_rig(Target(), {**models, **yardstick}, {INSTALLED: Build()}, text) as rig:
        scores = score_weights(rig, tokens, next(iter(yardstick), None))
    return {weights: scores[weights] for weights in models}
