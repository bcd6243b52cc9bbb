"""Converting a Llama-architecture model from safetensors to GGUF.

The result has the same metadata and tensors as llama.cpp's own converter gives. A model for which we cannot
guarantee that is refused.
"""

from collections.abc import Iterator
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (adds bfloat16 to NumPy)
import numpy as np
from safetensors import SafetensorError, safe_open

from edgeproof.config.values import weight_type
from edgeproof.errors import EdgeproofError
from edgeproof.models.locate import ModelFiles
from edgeproof.models.pre_tokenizers import llama_cpp_name
from edgeproof.models.quantize import quantize
from edgeproof.models.tokenizer_metadata import USER_DEFINED, TokenizerMetadata, read_object, template_key
from edgeproof.system.files import Json, atomic, read_json
from edgeproof.system.progress import bar

_REQUIRED_NUMBERS = (
    "num_hidden_layers",
    "max_position_embeddings",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "rms_norm_eps",
    "vocab_size",
)
# Settings in config.json that may be absent, or have only this value.
_SUPPORTED_VALUES = {
    "hidden_act": "silu",
    "quantization_config": None,
    "rope_interleaved": False,
    "partial_rotary_factor": 1,
}
# Flags of tokenizer_config.json, with their names in a GGUF.
_TOKENIZER_FLAGS = {"add_prefix_space": "add_space_prefix", "clean_up_tokenization_spaces": "clean_spaces"}


def _unsupported(files: ModelFiles, what: str) -> EdgeproofError:
    return EdgeproofError(
        f"{files.pinned}: edgeproof cannot convert {what} exactly. Use llama.cpp's convert_hf_to_gguf.py, "
        "then name the GGUF."
    )


def _read_config(files: ModelFiles) -> Json:
    files.required("config.json")
    config = read_object(files, "config.json")
    if config.get("architectures") != ["LlamaForCausalLM"]:
        raise _unsupported(
            files, f"the architecture {config.get('architectures') or config.get('model_type')}"
        )
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if (scaling := rope.get("rope_type") or rope.get("type") or "default") != "default":
        raise _unsupported(files, f"rope scaling of type '{scaling}'")
    settings = config | rope
    for key, supported in _SUPPORTED_VALUES.items():
        if key in settings and settings[key] != supported:
            raise _unsupported(files, f"a model with {key} = {settings[key]}")
    for key in _REQUIRED_NUMBERS:
        if not isinstance(config.get(key), int | float):
            raise EdgeproofError(f"{files.pinned}: config.json lacks the number '{key}'.")
    config["rope_theta"] = rope.get("rope_theta", config.get("rope_theta"))
    config["num_key_value_heads"] = config.get("num_key_value_heads") or config["num_attention_heads"]
    config["head_dim"] = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    return config


def _add_hyperparameters(writer: gguf.GGUFWriter, config: Json) -> None:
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
        raise _unsupported(files, "this normalizer, pre-tokenizer and tokenizer model")
    if max(original.tokens) >= size or len(original.before) > 1 or len(original.after) > 1:
        raise _unsupported(
            files, "a tokenizer with ids past vocab_size, or with several opening or closing tokens,"
        )
    types = [original.token_type(token_id) for token_id in range(size)]
    tokens = [original.tokens.get(token_id, f"[PAD{token_id}]") for token_id in range(size)]
    for token_id, token_type in enumerate(types):
        # llama.cpp matches these against the raw text, where a space is a space.
        if token_type == USER_DEFINED:
            tokens[token_id] = tokens[token_id].replace("\u2581", " ")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_token_merges(original.merges)
    special_ids = dict(original.special_ids)
    # The tokens that the post-processor really adds take priority over those that the settings name.
    if original.before:
        special_ids["bos"] = original.before[0]
    if original.after:
        special_ids["eos"] = original.after[0]
    for key, token_id in special_ids.items():
        writer.add_uint32(f"tokenizer.ggml.{key}_token_id", token_id)
    writer.add_add_bos_token(bool(original.before))
    if original.after:
        writer.add_add_eos_token(True)
    for setting, key in _TOKENIZER_FLAGS.items():
        if isinstance(original.settings.get(setting), bool):
            writer.add_bool(f"tokenizer.ggml.{key}", original.settings[setting])
    # The writer's own method lists the names in an order that changes from run to run.
    for name, template in original.chat_templates.items():
        writer.add_string(template_key(name), template)
    named = sorted(
        template_key(name).rpartition(".")[2] for name in original.chat_templates.keys() - {"default"}
    )
    writer.add_array("tokenizer.chat_templates", named)


def _stored_tensors(files: ModelFiles) -> Iterator[tuple[str, np.ndarray]]:
    index = files.optional("model.safetensors.index.json")
    shards = sorted(set(read_json(index)["weight_map"].values())) if index else ["model.safetensors"]
    for shard in shards:
        path = files.required(shard)
        try:
            with safe_open(path, framework="numpy") as stored:
                for name in stored.keys():  # noqa: SIM118  (not a dict)
                    yield name, stored.get_tensor(name)
        except SafetensorError as error:
            raise EdgeproofError(f"{path}: truncated or corrupt ({error}). Fetch it again.") from None


def _pair_rotary_halves(weights: np.ndarray, heads: int) -> np.ndarray:
    """Reorder rows for RoPE. Hugging Face pairs row i with the row half a head later; ggml pairs adjacent rows."""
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
            raise _unsupported(files, f"the tensor {name} ({tensor.dtype.name})")
        if (projection := name.split(".")[-2]) in heads:
            tensor = _pair_rotary_halves(tensor, heads[projection])
        stored_type = matrix_type if tensor.ndim > 1 else np.float32
        writer.add_tensor(renamed, tensor.astype(np.float32).astype(stored_type))


def _write(files: ModelFiles, output: Path, full_precision: bool) -> None:
    config = _read_config(files)
    writer = gguf.GGUFWriter(output, "llama", use_temp_file=True)
    try:
        writer.add_type(gguf.GGUFType.MODEL)
        writer.add_file_type(gguf.LlamaFileType.ALL_F32 if full_precision else gguf.LlamaFileType.MOSTLY_F16)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        _add_hyperparameters(writer, config)
        _add_tokenizer(writer, files, config["vocab_size"])
        _add_tensors(writer, files, config, np.float32 if full_precision else np.float16)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def convert(source: str, output: Path, weights: str = "f16") -> None:
    """Convert a model to a GGUF.

    Args:
        source: A hub id, or a folder with the model's safetensors, config.json and tokenizer.
        output: The GGUF to write. It appears only once it is complete.
        weights: The weight type, such as f16, q8_0 or q4_0.
    """
    weights = weight_type(weights)
    files = ModelFiles(source)
    with atomic(output) as partial:
        if weights in ("f16", "f32"):
            _write(files, partial, full_precision=weights == "f32")
            return
        unquantized = partial.with_suffix(".source.partial")
        try:
            # F16 cannot hold every bfloat16 value, so bf16 goes through F32.
            _write(files, unquantized, full_precision=weights == "bf16")
            quantize(unquantized, partial, weights)
        finally:
            unquantized.unlink(missing_ok=True)
