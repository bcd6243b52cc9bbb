"""The search on the workload, for one model on one target."""

from pathlib import Path

from edgeproof.config import schema
from edgeproof.pipeline.step import Input
from edgeproof.pipeline.steps.timing import TimingStep
from edgeproof.results.bench import RecommendResult
from edgeproof.results.evidence import WeightsResult
from edgeproof.results.store import load_intact
from edgeproof.system.files import Json


def limits_of(workload: schema.Workload, quality: schema.Quality) -> Json:
    return workload.model_dump(include={"memory_mb", "first_token_s", "margin"}) | quality.model_dump(
        exclude={"text"}
    )


class TuneStep(TimingStep):
    rule, folder = "tune", "data/results/bench/tuned"
    result = RecommendResult

    workload: schema.Workload
    quality: schema.Quality
    limits: Json  # Elsewhere limits only judge. Here they steer the search, so they are keyed.
    seconds: float | None
    weight_scores: Input | None

    def run(self, output: Path) -> RecommendResult:
        from edgeproof.bench.tuning.tuner import tune

        scores = load_intact(WeightsResult, self.weight_scores.path).scores if self.weight_scores else {}
        with self.deployment(self.workload.timeout) as deployment:
            return tune(deployment, self.workload, self.quality, seconds=self.seconds, weight_scores=scores)

    def review(self, result: RecommendResult) -> RecommendResult:
        return self.with_current_names(result)
