"""One benchmark of one model on one target."""

from pathlib import Path
from typing import Annotated

from edgeproof.config import schema
from edgeproof.config.axes import is_htp
from edgeproof.config.schema import UNKEYED
from edgeproof.pipeline.step import Input
from edgeproof.pipeline.steps.timing import JOURNALS, TimingStep
from edgeproof.results.bench import BenchResult
from edgeproof.results.evidence import (
    WeightsResult,
)
from edgeproof.results.preflight import PreflightResult
from edgeproof.results.store import load_intact
from edgeproof.system.progress import tell
from edgeproof.verdicts.judge import judge_under


class BenchStep(TimingStep):
    rule, folder = "bench", "data/results/bench/measured"
    result = BenchResult

    benchmark: schema.Benchmark
    quality: schema.Quality
    weight_scores: Input | None
    prediction: Annotated[Input | None, UNKEYED] = None

    def _warn_of_aborts(self) -> None:
        """They are still tried: only a phone can contradict the prediction."""
        asks_for_htp = any(map(is_htp, self.benchmark.listed("device"))) and self.benchmark.listed(
            "mode"
        ) != ["cpu"]
        if not (self.prediction and asks_for_htp):
            return
        kv_types, layer_counts = self.benchmark.listed("kv"), self.benchmark.listed("device_layers")
        for cell in load_intact(PreflightResult, self.prediction.path).cells:
            is_asked_for = cell.kv in kv_types and cell.device_layers in layer_counts
            if is_asked_for and cell.status == "failed":
                tell(f"Predicted for the HTP with {cell.weights} weights and {cell.kv} KV: {cell.reason}")

    def run(self, output: Path) -> BenchResult:
        from edgeproof.bench.benchmark import run_benchmark

        scores = load_intact(WeightsResult, self.weight_scores.path).scores if self.weight_scores else {}
        self._warn_of_aborts()
        with self.deployment(self.benchmark.timeout) as deployment:
            return run_benchmark(deployment, self.benchmark, self.quality, JOURNALS / output.name, scores)

    def review(self, result: BenchResult) -> BenchResult:
        return judge_under(self.with_current_names(result), self.benchmark, self.quality)
