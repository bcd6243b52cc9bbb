"""A decoder's prompts: reading them, and making sure that they fit the model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from edgeproof.conformance.chat.conversation import Conversation, numbered_conversations, turn
from edgeproof.conformance.corpus import numbered_texts
from edgeproof.conformance.protocol import Case, column_ids
from edgeproof.errors import EdgeproofError
from edgeproof.impact.json_file import numbered_values
from edgeproof.impact.queries import BUILT_IN, read_queries

SPARE_TOKENS = 2  # In the context, beyond the prompt and the reply.


class DecoderPrompt(NamedTuple):
    case: Case
    line: int | None  # None for a built-in one.
    place: str  # As an error names it.


def read_prompts(file: Path | None, chat: bool) -> Iterator[DecoderPrompt]:
    if file is None:
        for number, query in enumerate(read_queries(BUILT_IN), 1):
            case = Conversation.of([turn("user", query.text)]) if chat else query.text
            yield DecoderPrompt(case, None, f"Built-in query {number}")
        return
    cases = (
        numbered_conversations(file, {}, numbered_values)
        if chat
        else numbered_texts(file, "text", numbered_values)
    )
    for line, case in cases:
        yield DecoderPrompt(case, line, f"{file}, line {line}")


def context_for(
    prompts: Sequence[DecoderPrompt],
    answers: Sequence[bytes],
    encoder: str,
    max_tokens: int,
    trained_context: int,
) -> int:
    """The context that the longest of `encoder`'s answers needs. Its memory grows with that, so it is checked first."""
    lengths = [len(column_ids(answer)) for answer in answers]
    for prompt, length in zip(prompts, lengths, strict=True):
        if not length:
            raise EdgeproofError(
                f"{prompt.place}: {encoder} gives no ids for it, so the model has nothing to read."
            )
        if length + max_tokens + SPARE_TOKENS > trained_context:
            raise EdgeproofError(
                f"{prompt.place}: {encoder} encodes it in {length:,} tokens. With a reply of {max_tokens:,}, that is past "
                f"the {trained_context:,} that the model was trained on. Shorten it, or lower --max-tokens."
            )
    return max(lengths) + max_tokens + SPARE_TOKENS
