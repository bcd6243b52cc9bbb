"""Llama-architecture safetensors to GGUF, exactly as llama.cpp's converter would, or not at all."""

from collections.abc import Iterator
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open

from edgeproof.config.weight_types import weight_type
from edgeproof.errors import EdgeproofError
from edgeproof.models.locate import ModelFiles
from edgeproof.models.pre_tokenizers import llama_cpp_name
from edgeproof.models.quantize import quantize
from edgeproof.models.tokenizer_metadata import USER_DEFINED, TokenizerMetadata, read_object
from edgeproof.system.files import Json, atomic, read_json
from edgeproof.system.progress import bar

_REQUIRED = (
    "num_hidden_layers",
    "max_position_embeddings",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "rms_norm_eps",
    "vocab_size",
)


def _refuse(files: ModelFiles, what: str) -> EdgeproofError:
    return EdgeproofError(
        f"{files.pinned}: edgeproof cannot convert {what} exactly. Use llama.cpp's convert_hf_to_gguf.py, "
        "then name the GGUF."
    )


def _read_config(files: ModelFiles) -> Json:
    files.required("config.json")
    config = read_object(files, "config.json")
    if config.get("architectures") != ["LlamaForCausalLM"]:
        raise _refuse(files, f"the architecture {config.get('architectures') or config.get('model_type')}")
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if (scaling := rope.get("rope_type") or rope.get("type") or "default") != "default":
        raise _refuse(files, f"rope scaling of type '{scaling}'")
    plain = {"hidden_act": "silu", "quantization_config": None, "rope_interleaved": False}
    for key, value in (plain | {"partial_rotary_factor": 1}).items():
        if (config | rope).get(key, value) != value:
            raise _refuse(files, f"a model with {key} = {(config | rope)[key]}")
    for key in _REQUIRED:
        if not isinstance(config.get(key), int | float):
            raise EdgeproofError(f"{files.pinned}: config.json lacks the number '{key}'.")
    config["rope_theta"] = rope.get("rope_theta", config.get("rope_theta"))
    config["num_key_value_heads"] = config.get("num_key_value_heads") or config["num_attention_heads"]
    config["head_dim"] = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    return config


def _add_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    if config["rope_theta"] is not None:
        writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_rope_dimension_count(config["head_dim"])


def _add_tokenizer(writer: gguf.GGUFWriter, files: ModelFiles, size: int) -> None:
    original = TokenizerMetadata.read(files)
    pre_tokenizer = llama_cpp_name(original.spec)
    if pre_tokenizer is None:
        raise _refuse(files, "this normalizer, pre-tokenizer and tokenizer model")
    if max(original.tokens) >= size or len(original.before) > 1 or len(original.after) > 1:
        raise _refuse(
            files, "a tokenizer with ids past vocab_size, or with several opening or closing tokens,"
        )
    types = [original.token_type(token_id) for token_id in range(size)]
    tokens = [original.tokens.get(token_id, f"[PAD{token_id}]") for token_id in range(size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(
        [
            t.replace("\u2581", " ") if kind == USER_DEFINED else t
            for t, kind in zip(tokens, types, strict=True)
        ]
    )
    writer.add_token_types(types)
    writer.add_token_merges(original.merges)
    special_ids = dict(original.special_ids)
    special_ids.update(zip(["bos"], original.before, strict=False))
    special_ids.update(zip(["eos"], original.after, strict=False))
    for key, token_id in special_ids.items():
        writer.add_uint32(f"tokenizer.ggml.{key}_token_id", token_id)
    writer.add_add_bos_token(bool(original.before))
    if original.after:
        writer.add_add_eos_token(True)
    for setting, key in (
        ("add_prefix_space", "add_space_prefix"),
        ("clean_up_tokenization_spaces", "clean_spaces"),
    ):
        if isinstance(original.settings.get(setting), bool):
            writer.add_bool(f"tokenizer.ggml.{key}", original.settings[setting])
    if original.chat_template:
        writer.add_chat_template(original.chat_template)


def _stored_tensors(files: ModelFiles) -> Iterator[tuple[str, np.ndarray]]:
    index = files.optional("model.safetensors.index.json")
    for shard in sorted(set(read_json(index)["weight_map"].values())) if index else ["model.safetensors"]:
        path = files.required(shard)
        try:
            with safe_open(path, framework="numpy") as stored:
                for name in stored.keys():  # noqa: SIM118  (not a dict)
                    yield name, stored.get_tensor(name)
        except SafetensorError as error:
            raise EdgeproofError(f"{path}: truncated or corrupt ({error}). Fetch it again.") from None


def _pair_rotary_halves(weights: np.ndarray, heads: int) -> np.ndarray:
    """Hugging Face rotates a head's two halves together; ggml rotates neighbours."""
    halves = weights.reshape(heads, 2, weights.shape[0] // heads // 2, *weights.shape[1:])
    return halves.swapaxes(1, 2).reshape(weights.shape)


def _add_tensors(writer: gguf.GGUFWriter, files: ModelFiles, config: Json, matrix_type: type) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in bar("Converting", iterable=_stored_tensors(files), unit=" tensors"):
        if name.endswith("rotary_emb.inv_freq"):
            continue
        renamed = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if renamed is None or tensor.dtype.name not in ("float32", "float16", "bfloat16"):
            raise _refuse(files, f"the tensor {name} ({tensor.dtype.name})")
        if (projection := name.split(".")[-2]) in heads:
            tensor = _pair_rotary_halves(tensor, heads[projection])
        writer.add_tensor(
            renamed, tensor.astype(np.float32).astype(matrix_type if tensor.ndim > 1 else np.float32)
        )


def _write(files: ModelFiles, output: Path, full_precision: bool) -> None:
    config = _read_config(files)
    writer = gguf.GGUFWriter(output, "llama", use_temp_file=True)
    try:
        writer.add_type(gguf.GGUFType.MODEL)
        writer.add_file_type(gguf.LlamaFileType.ALL_F32 if full_precision else gguf.LlamaFileType.MOSTLY_F16)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        _add_shape(writer, config)
        _add_tokenizer(writer, files, config["vocab_size"])
        _add_tensors(writer, files, config, np.float32 if full_precision else np.float16)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def convert(source: str, output: Path, weights: str = "f16") -> None:
    """Write the hub repository or folder `source` as a GGUF with this weight type."""
    weights = weight_type(weights)
    files = ModelFiles(source)
    with atomic(output) as partial:
        if weights in ("f16", "f32"):
            _write(files, partial, weights == "f32")
            return
        unquantized = partial.with_suffix(".source.partial")
        try:
            # F16 cannot hold every bfloat16 value, so bf16 goes through F32.
            _write(files, unquantized, weights == "bf16")
            quantize(unquantized, partial, weights)
        finally:
            unquantized.unlink(missing_ok=True)
