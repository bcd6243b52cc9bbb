"""Commands about models and their speed."""

from pathlib import Path

import click

from edgeproof.cli.options import FILE, examples

group = click.Group()


@group.command(epilog=examples("convert HuggingFaceTB/SmolLM2-135M-Instruct -o smol.gguf --weights q4_0"))
@click.argument("source", metavar="HUB_ID_OR_DIR")
@click.option("-o", "--output", type=FILE, required=True)
@click.option("--weights", default="f16", help="f16, q8_0, q4_0, q4_k_m and so on.")
def convert(source: str, output: Path, weights: str) -> None:
    """Convert Llama-architecture safetensors to a GGUF."""
    from edgeproof.models.convert import convert

    convert(source, output, weights)
    click.echo(f"Wrote {output}", err=True)
