"""The race on the workload, among the configurations that one model's benchmarks on one target found sound."""

from pathlib import Path
from typing import Annotated

from edgeproof.config import schema
from edgeproof.config.schema import UNKEYED
from edgeproof.pipeline.step import Input, Spec, inputs_in
from edgeproof.pipeline.steps.bench import BenchStep
from edgeproof.pipeline.steps.timing import JOURNALS, TimingStep, from_each_machine
from edgeproof.results.bench import AnyCell, BenchResult, RecommendResult
from edgeproof.results.store import load_intact
from edgeproof.verdicts.judge import judge_under, why_tune_again


class Measured(Spec):
    output: Input
    step: Annotated[BenchStep, UNKEYED]  # For its limits and its names.

    def on_machine(self, machine: str) -> BenchResult | None:
        path = self.output.path
        if self.step.machine and self.step.machine.id == machine:
            return load_intact(BenchResult, path) if path.exists() else None
        return from_each_machine(BenchResult, path).get(machine)


class RecommendStep(TimingStep):
    rule, folder = "recommend", "data/results/bench/recommended"
    result = RecommendResult

    workload: schema.Workload
    benchmarks: list[Measured]

    def inputs(self) -> list[Input]:
        own = self.model_copy(update={"benchmarks": []})
        return [*inputs_in(own), *(benchmark.output for benchmark in self.benchmarks)]

    @property
    def _quality(self) -> schema.Quality:
        return self.benchmarks[0].step.quality

    def _cells(self, outputs: list[BenchResult]) -> list[AnyCell]:
        reviewed = (each.step.review(stored) for each, stored in zip(self.benchmarks, outputs, strict=True))
        return [cell for result in reviewed for cell in result.cells]

    def run(self, output: Path) -> RecommendResult:
        from edgeproof.bench.tuning.tuner import tune

        cells = self._cells([load_intact(BenchResult, each.output.path) for each in self.benchmarks])
        with self.deployment(self.workload.timeout) as deployment:
            return tune(
                deployment,
                self.workload,
                self._quality,
                seconds=None,
                candidates=cells,
                journal=JOURNALS / output.name,
            )

    def review(self, result: RecommendResult) -> RecommendResult | None:
        """The stored races still decide, unless changed limits let in a configuration that they left out."""
        measured = [each.on_machine(result.machine.id) for each in self.benchmarks]
        if None in measured:
            return None
        result, cells = self.with_current_names(result), self._cells(list(filter(None, measured)))
        if why_tune_again(result, self.workload, self._quality, cells):
            return None
        return judge_under(result, self.workload, self._quality, cells)
