"""What a GGUF stores, against the original tokenizer."""

from pathlib import Path

from edgeproof.pipeline.step import Input, Step
from edgeproof.results.conformance import AuditResult


class AuditStep(Step):
    rule, folder, stage = "audit", "data/results/conformance/audit", "conformance"
    result = AuditResult

    model: Input
    tokenizer: Input

    def run(self, output: Path) -> AuditResult:
        from edgeproof.conformance.audit import audit

        return audit(self.model.path, self.tokenizer.name)
