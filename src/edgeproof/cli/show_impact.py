"""The result of `impact` as text for a terminal."""

from click import echo

from edgeproof.results.impact import ImpactResult
from edgeproof.system.text import escape
from edgeproof.wording import impact as wording


def show_impact(result: ImpactResult) -> None:
    causes = ["", *(cause.cause for cause in result.causes)]  # The first row is the whole candidate.
    for row, cause in zip(wording.rows(result), causes, strict=True):
        echo(f"{row.pop('fault')}: {cause}".rstrip())
        for name, value in row.items():
            echo(f"  {name}: {value}")
    for example in result.examples:
        echo(example.prompt)
        echo(f"  reference: {escape(example.reference)}")
        echo(f"  candidate: {escape(example.candidate)}")
    for note in wording.notes(result):
        echo(note)
    echo(wording.headline(result))
