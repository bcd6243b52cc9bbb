"""A prediction of what llama.cpp's Hexagon backend would do with a model. It has no speed and no quality."""

from typing import Annotated, Literal

from edgeproof.results.bench import ModelInfo
from edgeproof.results.evidence import Placement
from edgeproof.results.record import JUDGED, Number, Record, Result

PREDICTION = (
    "A prediction that no phone has confirmed: llama.cpp's own Hexagon host code, run over a driver that computes "
    "nothing. It tells nothing of speed or quality."
)
FallbackCause = Literal["embedding", "not offloaded", "type", "shape", "refused"]


class Fallback(Record):
    """Operations of one kind that stay on the CPU. `shape` is the shape of their first input."""

    phase: Literal["prefill", "decode"]
    op: str
    count: int
    type: str
    shape: list[int]
    cause: FallbackCause


class PredictedPhase(Record):
    matmuls_share: Number | None
    handovers: int


class PredictedCell(Record):
    """`unknown` means that the prediction itself could not be made."""

    weights: str
    kv: str
    device_layers: int
    status: Literal["ok", "failed", "unknown"]
    reason: str | None
    tokens_per_s: None
    placement: Placement
    fallbacks: list[Fallback]
    device_bytes: int | None
    cpu_bytes: int | None = None
    handoff_bytes: int | None = None
    prefill: PredictedPhase | None = None
    decode: PredictedPhase | None = None


class PreflightResult(Result):
    kind: Literal["preflight"] = "preflight"
    model: str = ""
    prediction: Annotated[str, JUDGED] = ""  # The sentence PREDICTION.
    arch: str
    llama_cpp: str
    context: int
    prompt: int  # The tokens that `handoff_bytes` is for.
    ubatch: int
    flash_attn: bool
    models: dict[str, ModelInfo]
    cells: list[PredictedCell]
