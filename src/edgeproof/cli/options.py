"""Options and conventions that several commands share."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from edgeproof.results.record import Result

FILE = click.Path(dir_okay=False, path_type=Path)
json_option = click.option(
    "--json", "json_path", type=FILE, metavar="OUT", help="Also write the result as JSON."
)


def examples(*commands: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  edgeproof {command}" for command in commands)


def save_json(path: Path | None, result: "Result") -> None:
    from edgeproof.results.store import save

    if path:
        save(path, result)


def command_line() -> str:
    return shlex.join(["edgeproof", *sys.argv[1:]])
