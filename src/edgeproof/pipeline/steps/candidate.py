"""What the steps that question a tokenizer under test share."""

from typing import TYPE_CHECKING, Annotated

from edgeproof.config.schema import UNKEYED
from edgeproof.pipeline.step import Input, Spec, Step

if TYPE_CHECKING:
    from edgeproof.conformance.candidates import Candidate


class CandidateSpec(Spec):
    model: Input | None  # A GGUF, `greedy` or python:MODULE:NAME.
    command: str | None
    files: Input | None  # What a program is known to read.
    may_read_more: Annotated[bool, UNKEYED]  # It is a program, and the user has not listed its `files`.
    timeout: float


class CandidateStep(Step):
    stage = "conformance"

    candidate: CandidateSpec
    tokenizer: Input

    @property
    def is_volatile(self) -> bool:
        return self.candidate.may_read_more

    def open_candidate(self, pairs: bool, decode_command: str | None = None) -> "Candidate":
        from edgeproof.conformance.candidates import open_candidate

        spec = self.candidate
        return open_candidate(
            spec.model.name if spec.model else None,
            command=spec.command,
            decode_command=decode_command,
            tokenizer=self.tokenizer.name,
            pairs=pairs,
            timeout=spec.timeout,
        )
