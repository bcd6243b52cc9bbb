"""The result of `preflight` as text for a terminal."""

from click import echo

from edgeproof.results.preflight import PredictedCell, PreflightResult
from edgeproof.system.files import MIB
from edgeproof.wording.preflight import input_of, predicted_label, why


def _show_placement(cell: PredictedCell, result: PreflightResult) -> None:
    for name, phase in (("prefill", cell.prefill), ("decode", cell.decode)):
        assert phase, "a cell that loads has both phases"
        echo(
            f"  {name}: {phase.matmuls_share or 0:.1%} of the work on the HTP; hand-overs with the CPU: {phase.handovers}"
        )
        fallbacks = [each for each in cell.fallbacks if each.phase == name]
        for each in fallbacks:
            if each.cause != "not offloaded":
                echo(f"    {each.count} × {each.op} on {input_of(each)}: {why(each)}")
        if not_offloaded := [each for each in fallbacks if each.cause == "not offloaded"]:
            echo(f"    {sum(each.count for each in not_offloaded)} × others: {why(not_offloaded[0])}")
    device, cpu, handoff = (
        (size or 0) / MIB for size in (cell.device_bytes, cell.cpu_bytes, cell.handoff_bytes)
    )
    echo(f"  memory at a context of {result.context}: {device:.1f} MiB on the HTP, {cpu:.1f} MiB on the CPU")
    echo(f"  a split's handoff after {result.prompt} tokens: {handoff:.1f} MiB")


def show_preflight(result: PreflightResult) -> None:
    echo(f"Hexagon {result.arch}. {result.prediction}")
    for cell in result.cells:
        outcome = cell.reason or f"it loads; placement: {cell.placement.verdict}"
        echo(f"\n{predicted_label(cell)}: {outcome}")
        if cell.status == "ok":
            _show_placement(cell, result)
