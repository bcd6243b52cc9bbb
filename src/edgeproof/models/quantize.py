"""Quantizing a GGUF with libllama."""

import ctypes
import os
from pathlib import Path

from edgeproof.errors import EdgeproofError
from edgeproof.llama import installed
from edgeproof.llama.gguf_header import read_metadata


def quantize(source: Path, output: Path, weights: str) -> None:
    """Write the GGUF `source` again, with the weight type `weights`."""
    import llama_cpp

    installed.initialise()
    options = llama_cpp.llama_model_quantize_default_params()
    name = "ALL_F32" if weights == "f32" else f"MOSTLY_{weights.upper()}"
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_{name}")
    if llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(output), ctypes.pointer(options)):
        raise EdgeproofError(
            f"llama.cpp could not quantize to {weights}: {installed.logged_error()}. It needs an F16, BF16 or F32 "
            "source, and free disk space."
        )


def stored_weight_type(path: Path) -> str:
    """The weight type that a GGUF declares, such as q4_0. "stored" if it declares none that we know."""
    from gguf import LlamaFileType

    names = {kind.value: kind.name.partition("_")[2].lower() for kind in LlamaFileType}
    return names.get(read_metadata(path).get("general.file_type", -1)) or "stored"
