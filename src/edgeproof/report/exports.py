"""The report's files for programs: CSV, metrics, plot data and JUnit XML."""

from collections.abc import Sequence

import pandas as pd

from edgeproof.results.record import SCHEMA_VERSION
from edgeproof.system.files import Json
from edgeproof.system.text import printable
from edgeproof.verdicts import placement
from edgeproof.verdicts.claims import Ruling
from edgeproof.verdicts.study import Study
from edgeproof.wording.labels import work_label


def _inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def to_csv(frame: pd.DataFrame) -> str:
    return str(frame.map(_inert).to_csv(index=False, lineterminator="\n"))


def _rates(study: Study) -> Json:
    rates: Json = {}
    for subject in study.subjects:
        for result in subject.benchmarks:
            cells = {
                f"{study.label(c)}; {work_label(c.work)}": c.tokens_per_s
                for c in result.measured
                if placement.ran_as_asked(c)
            }
            rates.setdefault(subject.name, {})[result.benchmark] = cells
    return rates


def metrics(study: Study, rulings: Sequence[Ruling]) -> Json:
    return {
        "schema_version": SCHEMA_VERSION,
        "conformance": {
            t.name: ({"total": t.check.total, "identical": t.check.identical} if t.check else {})
            | {"causes": len(t.causes), "new_causes": len(t.new_causes)}
            for t in study.tokenizers
        },
        "tokens_per_s": _rates(study),
        "claims": {ruling.claim.text: ruling.verdict for ruling in rulings},
    }


def plot_data(study: Study) -> dict[str, str]:
    rates = [
        (f"{subject if len(study.subjects) > 1 else ''} {benchmark}: {cell}".strip(), rate)
        for subject, benchmarks in _rates(study).items()
        for benchmark, cells in benchmarks.items()
        for cell, rate in cells.items()
    ]
    checks = [(t.name, t.check) for t in study.tokenizers if t.check]
    shares = [(name, check.identical / check.total) for name, check in checks]
    return {
        "plots/throughput.csv": to_csv(pd.DataFrame(rates, columns=["cell", "tokens_per_s"])),
        "plots/conformance.csv": to_csv(pd.DataFrame(shares, columns=["check", "identical_share"])),
    }
