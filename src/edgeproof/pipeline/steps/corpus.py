"""The texts that a check is given."""

from pathlib import Path

from edgeproof.pipeline.step import Input, Spec


class CorpusSpec(Spec):
    """Without a `file`, the built-in corpus."""

    file: Input | None
    format: str  # The extension, which decides how the file is read.
    column: str
    pairs: bool

    @property
    def path(self) -> Path | None:
        return self.file.path if self.file else None
