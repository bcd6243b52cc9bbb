"""Comparing what a GGUF stores with the original tokenizer."""

from edgeproof.errors import explaining_os_errors
from edgeproof.jobs.spec import JobSpec, Location, PathText
from edgeproof.results.audit import AuditResult
from edgeproof.verdicts.audit import judge_audit


class AuditSpec(JobSpec):
    name, version, libraries = "audit", 2, ("gguf", "llama-cpp-python", "sentencepiece", "tokenizers")

    model: PathText
    tokenizer: PathText

    def run(self) -> AuditResult:
        from edgeproof.conformance.audit import audit
        from edgeproof.models.locate import find_gguf

        return judge_audit(audit(find_gguf(self.model), self.tokenizer).replace(candidate=self.model))


@explaining_os_errors()
def audit(model: Location, tokenizer: Location) -> AuditResult:
    """Compare the tokenizer that a GGUF stores with the original: its vocabulary, steps and chat templates.

    Args:
        model: A GGUF, `hf:OWNER/REPO/FILE.gguf` or `llama.cpp:NAME`.
        tokenizer: The original: a tokenizer.json, its folder, or a hub id.
    """
    return AuditSpec.from_options(locals()).run_and_judge()
