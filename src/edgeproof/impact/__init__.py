"""What a wrong encoding does to a real model's output.

The same inputs are encoded by the reference, by the candidate, and with each of the candidate's faults alone
(`encodings.py`). A reranker (`reranking.py`) or a decoder (`replies.py`) is then run on each encoding. The *harm* is
how far its results move from those for the reference's encoding.
"""

from pathlib import Path

from edgeproof.conformance.candidates import Candidate
from edgeproof.conformance.protocol import CHAT, PAIR
from edgeproof.conformance.reference import Reference
from edgeproof.results.impact import ImpactResult
from edgeproof.system.modules import keep_callable

keep_callable(__name__)


def measure_impact(
    candidate: Candidate,
    reference: Reference,
    task: str | None,
    model: str,
    queries: Path | None,
    length: int,
) -> ImpactResult:
    """Run `model` on the right and the wrong encodings of `queries`, or of the built-in queries.

    For the task `pair`, `model` is a reranker and `length` is max_len. For any other, `model` is a decoder and `length`
    is the most tokens in a reply.
    """
    if task == PAIR.task:
        from edgeproof.impact.reranking import reranker_impact

        return reranker_impact(candidate, reference, model, queries, length)
    from edgeproof.impact.replies import decoder_impact

    return decoder_impact(candidate, reference, model, queries, length, chat=task == CHAT.task)
