"""A candidate against a reference TSV, with a cause for each mismatch."""

from pathlib import Path

from edgeproof.pipeline.step import Input
from edgeproof.pipeline.steps.candidate import CandidateStep
from edgeproof.results.conformance import CheckResult

KEPT_MISMATCHES = 100


class CheckStep(CandidateStep):
    rule, folder = "check", "data/results/conformance/check"
    result = CheckResult

    reference: Input
    pairs: bool

    def run(self, output: Path) -> CheckResult:
        from edgeproof.conformance.check import run_check
        from edgeproof.conformance.diagnosis.explainer import Explainer
        from edgeproof.conformance.reference import Reference

        with self.open_candidate(self.pairs) as candidate:
            explainer = Explainer(candidate, Reference(self.tokenizer.name))
            return run_check(candidate, self.reference.path, KEPT_MISMATCHES, explainer)
