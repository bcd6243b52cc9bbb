"""The runner, compiled against one llama.cpp. It lies in the cache, so the output is only a marker."""

from pathlib import Path
from typing import Annotated

from edgeproof.config import schema
from edgeproof.config.schema import UNKEYED
from edgeproof.llama.native import Build
from edgeproof.pipeline.step import PER_MACHINE, WORK, Input, Spec, Step
from edgeproof.system.files import write_text


class BuildSpec(Spec):
    """A build as other steps use it."""

    name: Annotated[str, UNKEYED]
    settings: Annotated[schema.BuildSettings | None, UNKEYED]  # None is the installed one.
    compiled: Annotated[Input, PER_MACHINE]  # Its key is the build's identity.

    @property
    def build(self) -> Build:
        return Build.of(self.settings)


class NativeStep(Step):
    rule, folder, stage, suffix = "native", f"{WORK}/native", None, ""

    settings: schema.BuildSettings | None
    libraries: Input

    def run(self, output: Path) -> None:
        Build.of(self.settings).make()
        write_text(output, "")
