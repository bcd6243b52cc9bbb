"""Results that another tool measured."""

from pathlib import Path

from edgeproof.pipeline.step import Input, Step
from edgeproof.results.imported import ImportResult


class ImportStep(Step):
    rule, folder, stage = "import", "data/results/bench/imported", "bench"
    result = ImportResult

    file: Input
    shown_as: str  # The path, which each cell's id and source hold.

    def run(self, output: Path) -> ImportResult:
        from edgeproof.bench.importers import import_file

        return import_file(self.file.path)
