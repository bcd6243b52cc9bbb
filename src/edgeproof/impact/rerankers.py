"""Scoring one encoded pair with a real reranker, through ONNX Runtime."""

from pathlib import Path
from typing import NamedTuple, Protocol

import ml_dtypes  # noqa: F401  (lets numpy hold bfloat16)
import numpy as np
import onnxruntime
from safetensors import SafetensorError, safe_open

from edgeproof.errors import EdgeproofError
from edgeproof.impact.encoder_graph import LAYOUTS, MASKED, encoder_graph
from edgeproof.models.file_kinds import kind_of
from edgeproof.models.locate import ModelFiles
from edgeproof.models.tokenizer_metadata import read_object
from edgeproof.system.machine import usable_cores

FILE_NAMES = ("model.safetensors", "model.onnx", "onnx/model.onnx")
_INPUT_TYPES = {"tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(float)": np.float32}
_INPUT_NAMES = {
    "input_ids": "ids",
    "attention_mask": "mask",
    "input_mask": "mask",
    "token_type_ids": "segments",
    "segment_ids": "segments",
}


class EncodedPair(NamedTuple):
    ids: tuple[int, ...]
    mask: tuple[int, ...]
    segments: tuple[int, ...]

    def unpadded(self) -> "EncodedPair":
        """Without the masked tokens at its end, which cost time and do not change the score."""
        end = max((index + 1 for index, is_seen in enumerate(self.mask) if is_seen), default=len(self.mask))
        return EncodedPair(self.ids[:end], self.mask[:end], self.segments[:end])


class Reranker(Protocol):
    path: Path

    def logits(self, pair: EncodedPair) -> np.ndarray: ...


def _session(model: str | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = usable_cores(), 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class OnnxReranker:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._session = _session(str(path))
        except Exception as error:  # ONNX Runtime's errors have no common base class.
            raise EdgeproofError(
                f"ONNX Runtime cannot load {path}, which is {kind_of(path)}: {error}"
            ) from None
        self._inputs = self._session.get_inputs()
        if unsupported := [
            each.name
            for each in self._inputs
            if each.name not in _INPUT_NAMES or each.type not in _INPUT_TYPES
        ]:
            raise EdgeproofError(
                f"{path} takes {', '.join(unsupported)}. A reranker takes {', '.join(_INPUT_NAMES)}."
            )
        has_mask = any(_INPUT_NAMES[each.name] == "mask" for each in self._inputs)
        has_fixed_length = isinstance(self._inputs[0].shape[-1], int)
        self._needs_padding = has_fixed_length or not has_mask

    def logits(self, pair: EncodedPair) -> np.ndarray:
        pair = pair if self._needs_padding else pair.unpadded()
        feed = {
            each.name: np.array([getattr(pair, _INPUT_NAMES[each.name])], _INPUT_TYPES[each.type])
            for each in self._inputs
        }
        return np.asarray(self._session.run(None, feed)[0])


class SafetensorsReranker:
    def __init__(self, path: Path, files: ModelFiles) -> None:
        self.path, config = path, read_object(files, "config.json")
        plain = {"hidden_act": "gelu", "position_embedding_type": "absolute"}
        if config.get("model_type") not in LAYOUTS or any(
            config.get(key, value) != value for key, value in plain.items()
        ):
            raise EdgeproofError(
                f"{files.pinned} has no config.json of a plain BERT or XLM-R. Export it to ONNX, and name that file."
            )
        prefix = LAYOUTS[config["model_type"]][0]
        try:
            with safe_open(path, "np") as stored:
                self._session = _session(
                    encoder_graph(lambda name: stored.get_tensor(name).astype(np.float32), config)
                )
                self._words, self._positions, self._segments = (
                    stored.get_tensor(f"{prefix}embeddings.{table}_embeddings.weight")
                    for table in ("word", "position", "token_type")
                )
        except (SafetensorError, KeyError) as error:
            raise EdgeproofError(
                f"{path} is not a whole reranker with a head that scores pairs ({error})."
            ) from None
        self._pad_id = None if config["model_type"] == "bert" else config.get("pad_token_id", 1)

    def logits(self, pair: EncodedPair) -> np.ndarray:
        ids, mask, segments = map(np.array, pair.unpadded())
        positions = np.arange(len(ids))
        if self._pad_id is not None:  # RoBERTa's positions start after the pad id, and skip every pad token.
            is_token = ids != self._pad_id
            positions = np.where(is_token, np.cumsum(is_token), 0) + self._pad_id
        rows = (self._words[ids], self._positions[positions], self._segments[segments])
        feed = {
            "embeddings": np.sum(rows, axis=0, dtype=np.float32),
            "mask": np.where(mask, 0, MASKED).astype(np.float32),
        }
        return np.asarray(self._session.run(None, feed)[0])


def model_file(files: ModelFiles) -> Path:
    if path := files.named_file or next(filter(None, map(files.optional, FILE_NAMES)), None):
        return path
    raise EdgeproofError(f"{files.pinned} has none of {', '.join(FILE_NAMES)}.")


def open_reranker(model: str) -> Reranker:
    if model.lower().endswith((".onnx", ".safetensors")) and not Path(model).expanduser().exists():
        raise EdgeproofError(f"{model}: no such file.")
    files = ModelFiles(model)
    path = model_file(files)
    return SafetensorsReranker(path, files) if path.suffix.lower() == ".safetensors" else OnnxReranker(path)


def score(reranker: Reranker, pair: EncodedPair) -> float:
    """The model's one logit. If it gives two, the second minus the first."""
    try:
        logits = reranker.logits(pair).ravel()
    except (
        Exception
    ) as error:  # From ONNX Runtime, or from numpy if an id, position or segment is out of range.
        raise EdgeproofError(
            f"{reranker.path.name} cannot run on {len(pair.ids)} ids of up to {max(pair.ids, default=0)}, with segments "
            f"up to {max(pair.segments, default=0)}. Check that it goes with this tokenizer and max_len. ({error})"
        ) from None
    if len(logits) > 2 or not np.isfinite(logits).all():
        raise EdgeproofError(
            f"{reranker.path.name} does not give one finite score for a pair, so it is no reranker."
        )
    return float(logits[0] if len(logits) == 1 else logits[1] - logits[0])
