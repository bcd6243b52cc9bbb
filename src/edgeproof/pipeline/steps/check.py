"""A candidate against a reference TSV, with a cause for each mismatch."""

from pathlib import Path
from tempfile import TemporaryDirectory

from edgeproof.pipeline.step import Input
from edgeproof.pipeline.steps.candidate import CandidateStep
from edgeproof.pipeline.steps.corpus import CorpusSpec
from edgeproof.results.conformance import CheckResult

KEPT_MISMATCHES = 100


class CheckStep(CandidateStep):
    rule, folder = "check", "data/results/conformance/check"
    result = CheckResult

    reference: Input
    corpus: CorpusSpec

    def run(self, output: Path) -> CheckResult:
        from edgeproof.conformance.check import LazyExplainer, run_check

        reference = self.tokenizer.open()
        with self.open_candidate(self.corpus.task) as candidate, TemporaryDirectory() as folder:
            tsv = self.reference.path
            if self.tokenizer.may_read_more:  # The program may answer otherwise than when that was written.
                self.corpus.write(reference, tsv := Path(folder, tsv.name))
            return run_check(
                candidate,
                tsv,
                KEPT_MISMATCHES,
                LazyExplainer(candidate, lambda: reference),
                tokenizer=self.tokenizer.source.name,
            )
