"""Printing a preflight."""

import click

from edgeproof.results.preflight import PredictedCell, PreflightResult
from edgeproof.system.files import MIB
from edgeproof.wording.preflight import input_of, predicted_label, why


def _show_placement(cell: PredictedCell, result: PreflightResult) -> None:
    for name, phase in (("prefill", cell.prefill), ("decode", cell.decode)):
        assert phase, "a cell that loads has both"
        click.echo(
            f"  {name}: {phase.matmuls_share or 0:.1%} of the work on the HTP; hand-overs with the CPU: {phase.handovers}"
        )
        fallbacks = [each for each in cell.fallbacks if each.phase == name]
        for each in fallbacks:
            if each.cause != "not offloaded":
                click.echo(f"    {each.count} × {each.op} on {input_of(each)}: {why(each)}")
        if kept := [each for each in fallbacks if each.cause == "not offloaded"]:
            click.echo(f"    {sum(each.count for each in kept)} × others: {why(kept[0])}")
    device, cpu, handoff = (
        (size or 0) / MIB for size in (cell.device_bytes, cell.cpu_bytes, cell.handoff_bytes)
    )
    click.echo(
        f"  memory at a context of {result.context}: {device:.1f} MiB on the HTP, {cpu:.1f} MiB on the CPU"
    )
    click.echo(f"  a split's handoff after {result.prompt} tokens: {handoff:.1f} MiB")


def show_preflight(result: PreflightResult) -> None:
    click.echo(f"Hexagon {result.arch}. {result.prediction}")
    for cell in result.cells:
        click.echo(
            f"\n{predicted_label(cell)}: {cell.reason or f'it loads; placement: {cell.placement.verdict}'}"
        )
        if cell.status == "ok":
            _show_placement(cell, result)
