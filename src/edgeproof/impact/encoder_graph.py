"""A BERT or XLM-R reranker's safetensors as an ONNX graph, so that scoring needs no PyTorch.

The graph starts from the summed embeddings. The embedding tables are most of the file, so they stay outside the graph.
"""

import math
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from edgeproof.system.files import Json

OPSET = 20
MASKED = -1e9
# For each model type: the prefix of its weights, and the two layers of its head.
LAYOUTS = {
    "bert": ("bert.", "bert.pooler.dense", "classifier"),
    "xlm-roberta": ("roberta.", "classifier.dense", "classifier.out_proj"),
    "roberta": ("roberta.", "classifier.dense", "classifier.out_proj"),
}


class _Graph:
    def __init__(self, weight: Callable[[str], np.ndarray], config: Json) -> None:
        self._weight, self._config = weight, config
        self._names = (f"value{number}" for number in count())
        self.nodes: list = []
        self.constants: list = []

    def constant(self, value: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(value, name := next(self._names)))
        return name

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [name := next(self._names)], **attributes))
        return name

    def dense(self, value: str, name: str) -> str:
        product = self.op("MatMul", value, self.constant(self._weight(f"{name}.weight").T))
        return self.op("Add", product, self.constant(self._weight(f"{name}.bias")))

    def normalized(self, value: str, name: str) -> str:
        scale, bias = (self.constant(self._weight(f"{name}.LayerNorm.{part}")) for part in ("weight", "bias"))
        return self.op(
            "LayerNormalization", value, scale, bias, epsilon=self._config.get("layer_norm_eps", 1e-12)
        )

    def _attention(self, value: str, name: str) -> str:
        heads = self._config["num_attention_heads"]
        size = self._config["hidden_size"] // heads

        def by_head(part: str, order: tuple[int, ...]) -> str:
            split = self.op(
                "Reshape", self.dense(value, f"{name}.{part}"), self.constant(np.array([-1, heads, size]))
            )
            return self.op("Transpose", split, perm=order)

        query = self.op(
            "Mul", by_head("query", (1, 0, 2)), self.constant(np.array(1 / math.sqrt(size), np.float32))
        )
        scores = self.op("Add", self.op("MatMul", query, by_head("key", (1, 2, 0))), "mask")
        mixed = self.op("MatMul", self.op("Softmax", scores), by_head("value", (1, 0, 2)))
        return self.op(
            "Reshape",
            self.op("Transpose", mixed, perm=(1, 0, 2)),
            self.constant(np.array([-1, heads * size])),
        )

    def _residual(self, value: str, change: str, name: str) -> str:
        return self.normalized(self.op("Add", self.dense(change, f"{name}.dense"), value), name)

    def layer(self, value: str, name: str) -> str:
        value = self._residual(
            value, self._attention(value, f"{name}.attention.self"), f"{name}.attention.output"
        )
        return self._residual(
            value, self.op("Gelu", self.dense(value, f"{name}.intermediate.dense")), f"{name}.output"
        )


def encoder_graph(weight: Callable[[str], np.ndarray], config: Json) -> bytes:
    """The graph that scores one pair. `embeddings` has a row for each token; `mask` is 0 for a token, and MASKED for padding."""
    prefix, pooler, classifier = LAYOUTS[config["model_type"]]
    graph = _Graph(weight, config)
    value = graph.normalized("embeddings", f"{prefix}embeddings")
    for layer in range(config["num_hidden_layers"]):
        value = graph.layer(value, f"{prefix}encoder.layer.{layer}")
    first_token = graph.op("Gather", value, graph.constant(np.array([0])))
    logits = graph.dense(graph.op("Tanh", graph.dense(first_token, pooler)), classifier)
    inputs = [
        helper.make_tensor_value_info("embeddings", TensorProto.FLOAT, ["tokens", config["hidden_size"]]),
        helper.make_tensor_value_info("mask", TensorProto.FLOAT, ["tokens"]),
    ]
    output = helper.make_tensor_value_info(logits, TensorProto.FLOAT, None)
    whole = helper.make_graph(graph.nodes, "reranker", inputs, [output], graph.constants)
    return bytes(
        helper.make_model(
            whole, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=9
        ).SerializeToString()
    )
