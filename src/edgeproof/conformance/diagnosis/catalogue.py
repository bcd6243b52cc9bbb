"""What is said of each cause. The sentences are in catalogue.toml."""

import tomllib
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from edgeproof.conformance.diagnosis.experiment import Details


class Entry(NamedTuple):
    stage: str
    does: str  # What the candidate does, and what the reference does instead.
    rule: str  # The right rule, for someone who writes a port.

    def filled(self, details: Details) -> "Entry":
        return Entry(self.stage, self.does.format_map(details), self.rule.format_map(details))


@cache
def catalogue() -> dict[str, Entry]:
    """By id."""
    stages = tomllib.loads(Path(__file__).with_name("catalogue.toml").read_text(encoding="utf-8"))
    return {id: Entry(stage, **entry) for stage, entries in stages.items() for id, entry in entries.items()}


def as_markdown() -> str:
    """docs/causes.md. `make docs` writes it."""
    lines = [
        "# Causes",
        "",
        "This page is made from `src/edgeproof/conformance/diagnosis/catalogue.toml` by `make docs`. A name in braces is",
        "filled in from the tokenizer or the finding. [Tokenizers](tokenizers.md#causes) says how a cause is confirmed.",
    ]
    for stage, entries in groupby(catalogue().items(), lambda item: item[1].stage):
        lines += [
            "",
            f"## {stage.capitalize()}",
            "",
            "| Id | What the candidate does | The right rule |",
            "|---|---|---|",
        ]
        lines += [f"| `{id}` | {_cell(entry.does)} | {_cell(entry.rule)} |" for id, entry in entries]
    return "\n".join(lines) + "\n"


def _cell(text: str) -> str:
    parts = text.split("`")
    parts[::2] = [part.replace("\\", "\\\\").replace("<", "\\<") for part in parts[::2]]
    return "`".join(parts)
