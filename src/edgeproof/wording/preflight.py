"""Labels and phrases for what `preflight` predicts. A *fallback* is an operation that would stay on the CPU."""

from edgeproof.results.preflight import Fallback, PredictedCell

_CAUSES = {
    "embedding": "llama.cpp always keeps the input embedding table on the CPU",
    "not offloaded": "the HTP could run it, but its weights or the operations next to it are on the CPU",
    "type": "the HTP does not take {type} here",
    "shape": "the HTP does not take a {type} matrix with this many rows",
    "refused": "the HTP has no kernel for it, or none for this shape or these parameters",
}


def why(fallback: Fallback) -> str:
    return _CAUSES[fallback.cause].format(type=fallback.type)


def input_of(fallback: Fallback) -> str:
    return f"{fallback.type} {' × '.join(map(str, fallback.shape))}"


def predicted_label(cell: PredictedCell) -> str:
    layers = f", {cell.device_layers} layers" if cell.device_layers >= 0 else ""
    return f"{cell.weights} weights, {cell.kv} KV{layers}"
