"""Quantizing a GGUF with libllama."""

import ctypes
import os
from pathlib import Path

from edgeproof.errors import EdgeproofError, nearest
from edgeproof.llama.gguf_header import read_metadata

# The types that need no importance matrix.
WEIGHT_TYPES = (
    "f32", "f16", "bf16", "q8_0", "q6_k", "q5_k_m", "q5_k_s", "q5_1", "q5_0", "q4_k_m", "q4_k_s", "q4_1",
    "q4_0", "iq4_nl", "iq4_xs", "q3_k_l", "q3_k_m", "q3_k_s", "q2_k",
)  # fmt: skip


def weight_type(name: str) -> str:
    if name.lower() not in WEIGHT_TYPES:
        raise EdgeproofError(f"Unknown weight type '{name}'. {nearest(name, WEIGHT_TYPES)}")
    return name.lower()


def quantize(source: Path, output: Path, weights: str) -> None:
    import llama_cpp

    from edgeproof.llama import library

    library.start()
    options = llama_cpp.llama_model_quantize_default_params()
    name = "ALL_F32" if weights == "f32" else f"MOSTLY_{weights.upper()}"
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_{name}")
    if llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(output), ctypes.pointer(options)):
        raise EdgeproofError(
            f"llama.cpp could not quantize to {weights}: {library.first_error()}. It needs an F16, BF16 or F32 "
            "source, and free disk space."
        )


def stored_weight_type(path: Path) -> str:
    """The weight type that a GGUF declares."""
    from gguf import LlamaFileType

    names = {kind.value: kind.name.partition("_")[2].lower() for kind in LlamaFileType}
    return names.get(read_metadata(path).get("general.file_type", -1)) or "stored"
