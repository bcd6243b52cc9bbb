"""A GGUF: fetched, converted from safetensors, or quantized from another."""

import shutil
from pathlib import Path
from typing import Annotated, Literal

from edgeproof.config.schema import UNKEYED
from edgeproof.llama.gguf_header import parts_of
from edgeproof.pipeline.step import Input, Step
from edgeproof.system.files import atomic


class ModelStep(Step):
    rule, folder, stage, suffix = "model", "data/models", "models", ".gguf"

    action: Literal["fetch", "convert", "quantize"]
    source: Input
    weights: str | None = None
    sha256: str | None = None
    name: Annotated[
        str, UNKEYED
    ]  # It has a folder to itself, so that the file keeps a name that is fit to ship.

    def file_name(self, hint: str) -> str:
        return f"{hint}-{self.key()}/{self.name}"

    def run(self, output: Path) -> None:
        from edgeproof.models.convert import convert
        from edgeproof.models.locate import find_gguf
        from edgeproof.models.quantize import quantize, stored_weight_type

        if self.action == "convert":
            convert(self.source.name, output, self.weights or "f16")
            return
        stored = find_gguf(self.source.name, self.sha256)
        if self.weights and (stored_weight_type(stored) != self.weights or len(parts_of(stored)) > 1):
            with atomic(output) as partial:
                quantize(stored, partial, self.weights)
            return
        # The first part is the job's output, so it comes last.
        for part, copy in reversed(list(zip(parts_of(stored), parts_of(output), strict=True))):
            with atomic(copy) as partial:
                shutil.copyfile(part, partial)
