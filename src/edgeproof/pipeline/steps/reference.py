"""A reference TSV."""

from pathlib import Path

from edgeproof.pipeline.step import Input, Step
from edgeproof.pipeline.steps.corpus import CorpusSpec


class ReferenceStep(Step):
    rule, folder, stage, suffix = "reference", "data/references", "conformance", ".tsv"

    tokenizer: Input
    corpus: CorpusSpec

    def run(self, output: Path) -> None:
        from edgeproof.conformance.export import write_reference
        from edgeproof.conformance.protocol import PAIR, Mode

        mode = PAIR if self.corpus.pairs else Mode()
        write_reference(self.tokenizer.name, output, self.corpus.path, mode, self.corpus.column)
