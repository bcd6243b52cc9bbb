"""One entry of `upgrades` on one target."""

from pathlib import Path
from typing import Annotated

from edgeproof.config import schema
from edgeproof.config.schema import UNKEYED
from edgeproof.pipeline.steps.timing import TimingStep
from edgeproof.results.bench import BenchResult
from edgeproof.verdicts.judge import judge_under


class UpgradeStep(TimingStep):
    rule, folder = "upgrade", "data/results/bench/upgrades"
    result = BenchResult

    upgrade: schema.Upgrade
    quality: schema.Quality
    names: Annotated[tuple[str, str], UNKEYED]

    def run(self, output: Path) -> BenchResult:
        from edgeproof.bench.upgrade import run_upgrade

        with self.deployment(self.upgrade.timeout) as deployment:
            return run_upgrade(deployment, self.upgrade, self.quality, self.names)

    def review(self, result: BenchResult) -> BenchResult:
        assert result.upgrade
        old, new = self.names
        current = result.upgrade.replace(old=old, new=new, quality_threshold=self.upgrade.quality_threshold)
        return judge_under(
            self.with_current_names(result).replace(upgrade=current), self.upgrade, self.quality
        )
