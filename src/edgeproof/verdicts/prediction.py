"""Comparing what a device did with what preflight predicted."""

from collections.abc import Iterator
from typing import NamedTuple

from edgeproof.config.axes import Configuration
from edgeproof.results.bench import AnyCell
from edgeproof.results.preflight import PredictedCell, PreflightResult
from edgeproof.verdicts.placement import judge_graphs
from edgeproof.verdicts.study import Study

SHARE_TOLERANCE = 0.02


class CheckedPrediction(NamedTuple):
    subject: str
    predicted: PredictedCell
    contradiction: str | None  # None if the device did as predicted.


def _is_predicted_by(configuration: Configuration, cell: PredictedCell, result: PreflightResult) -> bool:
    asked = (
        configuration.device.upper(),
        configuration.kv,
        configuration.device_layers,
        configuration.flash_attn,
    )
    return asked == ("HTP0", cell.kv, cell.device_layers, result.flash_attn)


def _contradiction(predicted: PredictedCell, cell: AnyCell) -> str | None:
    if cell.status != "ok":
        return f"it was predicted to load, and failed: {cell.reason}" if predicted.status == "ok" else None
    if predicted.status != "ok":
        return "it was predicted to fail, and ran"
    assert predicted.placement.buffers, "a cell that loads has them"
    expected = judge_graphs(predicted.placement.buffers, cell.configuration.mode, cell.work.phase)
    predicted_share, share = expected.matmuls_share or 0, cell.placement.matmuls_share or 0
    if abs(predicted_share - share) > SHARE_TOLERANCE:
        return f"{share:.0%} of {cell.work.phase} ran on the HTP, and not {predicted_share:.0%}"
    return None


def _cells_of_file(study: Study, sha256: str) -> Iterator[tuple[str, AnyCell]]:
    for subject in study.subjects:
        for result in subject.benchmarks:
            for cell in result.cells:
                if (
                    cell.status != "unavailable"
                    and result.models[cell.configuration.weights].sha256 == sha256
                ):
                    yield subject.name, cell


def check_against_runs(study: Study, result: PreflightResult) -> list[CheckedPrediction]:
    """One entry for each benchmark cell that has the same model file and settings as a prediction."""
    return [
        CheckedPrediction(name, predicted, _contradiction(predicted, cell))
        for predicted in result.cells
        if predicted.status != "unknown"
        for name, cell in _cells_of_file(study, result.models[predicted.weights].sha256)
        if _is_predicted_by(cell.configuration, predicted, result)
    ]
