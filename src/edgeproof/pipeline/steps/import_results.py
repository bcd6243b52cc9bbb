"""Results that another tool measured."""

from pathlib import Path

from edgeproof.pipeline.step import Input, Step
from edgeproof.system.files import Record


class ImportStep(Step):
    rule, folder, stage = "import", "data/results/bench/imported", "bench"

    file: Input
    shown_as: str  # The path, which each cell's id and source hold.

    def run(self, output: Path) -> Record:
        from edgeproof.bench.importers import import_file

        return import_file(self.file.path)
