"""One benchmark of one model on one target."""

from pathlib import Path

from edgeproof import results
from edgeproof.config import schema
from edgeproof.pipeline.step import Input
from edgeproof.pipeline.steps.timing import JOURNALS, TimingStep
from edgeproof.system.files import Record
from edgeproof.verdicts.benchmark import judge_benchmark


class BenchStep(TimingStep):
    rule, folder = "bench", "data/results/bench/measured"

    benchmark: schema.Benchmark
    quality: schema.Quality
    weight_scores: Input | None

    def run(self, output: Path) -> Record:
        from edgeproof.bench.benchmark import run_benchmark

        scores = results.load_intact(self.weight_scores.path)["scores"] if self.weight_scores else {}
        with self.rig(self.benchmark.timeout) as rig:
            return run_benchmark(rig, self.benchmark, self.quality, JOURNALS / output.name, scores)

    def review(self, result: Record) -> Record:
        return judge_benchmark(self.with_current_names(result), self.benchmark, self.quality)
