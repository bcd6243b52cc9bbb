"""Options and conventions that several commands share."""

import shlex
import sys
from pathlib import Path

import click

from edgeproof.errors import EdgeproofError

FILE = click.Path(dir_okay=False, path_type=Path)
json_option = click.option(
    "--json", "json_path", type=FILE, metavar="OUT", help="Also write the result as JSON."
)


def examples(*commands: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  edgeproof {command}" for command in commands)


def protect_inputs(output: Path | None, *inputs: Path | str | None) -> None:
    """Refuse, before any work, an output that would overwrite an input."""
    for path in map(Path, filter(None, inputs)):
        if output and output.exists() and path.exists() and output.samefile(path):
            raise EdgeproofError(f"{output} is also an input. Choose another output.")


def save_json(path: Path | None, kind: str, result: dict[str, object]) -> None:
    from edgeproof import results

    if path:
        results.save(path, kind, result)


def command_line() -> str:
    return shlex.join(["edgeproof", *sys.argv[1:]])
