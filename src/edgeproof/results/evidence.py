"""What the untimed pass sees of a configuration: where it runs, and how its output compares."""

from typing import Literal

from edgeproof.results.record import Number, Record, Result

PlacementVerdict = Literal["cpu", "partial", "accelerated", "unknown"]
ByBuffer = dict[str, int]


class Graph(Record):
    """Bytes, operations or multiply-adds, by the name of the buffer that holds them."""

    weights: ByBuffer
    kv: ByBuffer
    ops: ByBuffer
    matmuls: ByBuffer
    matmul_work: ByBuffer | None = None
    flash_attention: ByBuffer


class Graphs(Record):
    prefill: Graph
    decode: Graph


class Placement(Record):
    """Each share is the device's. An import has only the weights', as a lower bound."""

    verdict: PlacementVerdict
    weights_share: Number | None
    is_lower_bound: bool = False
    matmuls_share: Number | None = None
    kv_share: Number | None = None
    ops_share: Number | None = None
    flash_attention_share: Number | None = None
    buffers: Graphs | None = None


class Prediction(Record):
    """How well a model predicts a text, with nothing to compare it with."""

    tokens: int
    non_finite: int
    nats: Number
    bytes: int
    vocabulary: int


class Score(Record):
    """Against a reference. A mean is None if no position was finite, or if it overflowed."""

    tokens: int = 0
    non_finite: int = 0
    kl: Number | None = None
    worst_kl: Number | None = None
    top1: Number | None = None
    perplexity: Number | None = None
    perplexity_ratio: Number | None = None


class WeightScore(Score):
    against: str | None  # None for the best weights at hand, which have only a perplexity.
    obstacle: str | None = None


class WeightsResult(Result):
    kind: Literal["weights"] = "weights"
    scores: dict[str, WeightScore]


class QualityEvidence(Record):
    verdict: Literal["pass", "fail", "unknown"] = "unknown"
    reason: str | None = None
    obstacle: str | None = None  # Why nothing could be scored.
    sanity: Prediction | None = None
    reference: Prediction | None = None
    weights: WeightScore | None = None
    prefill: Score | None = None
    decode: Score | None = None
    depth: int | None = None
    real_text: bool | None = None

    @property
    def paths(self) -> dict[str, Score]:
        return {path: score for path, score in (("prefill", self.prefill), ("decode", self.decode)) if score}
