"""Whether a configuration's output is right. Three things can spoil it: the model, its weight type, the settings."""

import math
from collections.abc import Iterator

from edgeproof.config.schema import Quality
from edgeproof.system.files import Record

PATHS = ("prefill", "decode")
SWITCHED_OFF = "switched off"
SANITY_UNTESTED = "the model's sanity was not tested"


def bits_per_byte(prediction: Record) -> float | None:
    """Unlike perplexity, this means the same whatever the tokenizer."""
    return prediction["nats"] / math.log(2) / prediction["bytes"] if prediction["bytes"] else None


def _model_problems(quality: Record, limits: Quality) -> Iterator[str]:
    """Comparisons with a reference cannot see damage that the reference shares."""
    sanity, reference = quality.get("sanity"), quality.get("reference")
    if any(prediction and prediction["non_finite"] for prediction in (sanity, reference)):
        yield "the model gives non-finite logits on the CPU"
    elif sanity and (bits := bits_per_byte(sanity) or 0) > limits.max_bits_per_byte:
        yield (
            f"the model is damaged or untrained: plain English costs it {bits:.2f} bits a byte, "
            f"over {limits.max_bits_per_byte:g}"
        )
    elif reference and quality["real_text"]:
        # Doubling the limit on bits a byte doubles this one too, so that one key serves an unusual model.
        allowance = limits.max_bits_per_byte / Quality.model_fields["max_bits_per_byte"].default
        if reference["nats"] / reference["tokens"] > allowance * math.log(reference["vocabulary"]):
            yield f"at depth {quality['depth']} the model predicts the text worse than chance"


def _weight_problems(score: Record | None, limits: Quality) -> Iterator[str]:
    if not score:
        return
    if score.get("non_finite"):
        yield f"weights: non-finite logits at {score['non_finite']} positions"
    elif (ratio := score.get("perplexity_ratio") or 1) > limits.max_weights_perplexity_ratio:
        limit = limits.max_weights_perplexity_ratio
        yield f"weights: perplexity is {ratio:.3g} times that of {score['against']}, over {limit:g}"


def _path_problems(path: str, score: Record, limits: Quality) -> Iterator[str]:
    if score["non_finite"]:
        yield f"{path}: non-finite logits at {score['non_finite']} positions"
        return
    if score["kl"] > limits.max_kl:
        yield f"{path}: KL {score['kl']:.3f} is over {limits.max_kl:g}"
    if score["top1"] < limits.min_top1:
        yield f"{path}: top-1 agreement {score['top1']:.0%} is under {limits.min_top1:.0%}"
    if (ratio := score["perplexity_ratio"] or math.inf) > limits.max_perplexity_ratio:
        yield f"{path}: perplexity ratio {ratio:.3g} is over {limits.max_perplexity_ratio:g}"


def _missing_evidence(quality: Record, weights: Record | None) -> str | None:
    if not all(path in quality for path in PATHS):
        return str(quality.get("obstacle") or "not scored")
    if not quality.get("real_text"):
        return "scored on random tokens: the text is too short for this depth, or the model has no tokenizer"
    if not quality.get("sanity") or bits_per_byte(quality["sanity"]) is None:
        return SANITY_UNTESTED
    if weights and weights["against"] and weights["obstacle"]:
        return f"the weights could not be scored against {weights['against']}: {weights['obstacle']}"
    return None


def judge_quality(quality: Record, limits: Quality, weights: Record | None = None) -> Record:
    """`weights` is the score of the configuration's weight type."""
    problems = [*_model_problems(quality, limits), *_weight_problems(weights, limits)]
    for path in PATHS:
        problems += _path_problems(path, quality[path], limits) if path in quality else []
    missing = _missing_evidence(quality, weights)
    verdict = "fail" if problems else "unknown" if missing else "pass"
    return quality | {"weights": weights, "verdict": verdict, "reason": "; ".join(problems) or missing}


def worst_kl(cell: Record) -> float | None:
    """What the settings cost, against the same weights on the CPU with F16 KV."""
    values = [cell["quality"][path]["kl"] for path in PATHS if path in cell.get("quality", {})]
    return max(values) if values and None not in values else None


def weights_kl(cell: Record) -> float:
    return float((cell["quality"].get("weights") or {}).get("kl") or 0)
