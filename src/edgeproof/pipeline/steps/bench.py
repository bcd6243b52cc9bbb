"""One benchmark of one model on one target."""

from pathlib import Path

from edgeproof.config import schema
from edgeproof.pipeline.step import Input
from edgeproof.pipeline.steps.timing import JOURNALS, TimingStep
from edgeproof.results.bench import BenchResult
from edgeproof.results.evidence import (
    WeightsResult,
)
from edgeproof.results.store import load_intact
from edgeproof.verdicts.benchmark import judge_benchmark


class BenchStep(TimingStep):
    rule, folder = "bench", "data/results/bench/measured"
    result = BenchResult

    benchmark: schema.Benchmark
    quality: schema.Quality
    weight_scores: Input | None

    def run(self, output: Path) -> BenchResult:
        from edgeproof.bench.benchmark import run_benchmark

        scores = load_intact(WeightsResult, self.weight_scores.path).scores if self.weight_scores else {}
        with self.rig(self.benchmark.timeout) as rig:
            return run_benchmark(rig, self.benchmark, self.quality, JOURNALS / output.name, scores)

    def review(self, result: BenchResult) -> BenchResult:
        return judge_benchmark(self.with_current_names(result), self.benchmark, self.quality)
