"""Where a model would run on an HTP, predicted on this machine."""

from pathlib import Path
from typing import Annotated

from edgeproof.config import schema
from edgeproof.config.schema import UNKEYED
from edgeproof.pipeline.step import Input, Step
from edgeproof.pipeline.steps.weights import weight_names
from edgeproof.results.preflight import PreflightResult


class PreflightStep(Step):
    rule, folder, stage = "preflight", "data/results/bench/preflight", "bench"
    result = PreflightResult

    models: dict[str, Input]
    settings: schema.Preflight
    native: list[str]  # The keys of the runner's source, the stand-in's, and llama.cpp's.
    compiled: Annotated[Input, UNKEYED]

    def run(self, output: Path) -> PreflightResult:
        from edgeproof.bench.preflight import run_preflight

        return run_preflight(weight_names(self.models), self.settings)
