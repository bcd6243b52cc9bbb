"""What each weight type has cost a model. That is the same on any target, so it is scored once, here."""

from pathlib import Path
from typing import Annotated

from edgeproof.config.schema import UNKEYED
from edgeproof.pipeline.step import Input, Step
from edgeproof.results.evidence import WeightsResult
from edgeproof.system.locks import THIS_MACHINE

STORED = "stored"


def weight_names(models: dict[str, Input]) -> dict[str, Path]:
    """A model that is used as it is stored goes by the type that its file declares."""
    from edgeproof.models.quantize import stored_weight_type

    return {
        stored_weight_type(model.path) if name == STORED else name: model.path
        for name, model in models.items()
    }


class WeightsStep(Step):
    rule, folder, stage = "weights", "data/results/bench/weights", "bench"
    result = WeightsResult

    models: dict[str, Input]
    unquantized: Input | None
    text: Input | None
    tokens: int
    runner: str  # The key of the runner's source.
    compiled: Annotated[Input, UNKEYED]

    @property
    def occupies(self) -> str:
        return THIS_MACHINE

    def run(self, output: Path) -> WeightsResult:
        from edgeproof.bench.weights import score_on_this_machine

        unquantized = self.unquantized.path if self.unquantized else None
        text = self.text.name if self.text else None
        return WeightsResult(
            scores=score_on_this_machine(weight_names(self.models), unquantized, text, self.tokens)
        )
