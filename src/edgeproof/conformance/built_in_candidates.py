"""Two candidates that are wrong on purpose, in ways that apps commonly are. They show what findings look like."""

from typing import Any

from edgeproof.conformance.chat.conversation import text_of, turn
from edgeproof.conformance.reference_tokenizer import ReferenceTokenizer
from edgeproof.errors import EdgeproofError
from edgeproof.models.locate import ModelFiles
from edgeproof.system.files import Json, read_json

SYSTEM = "You are a helpful assistant."


class Greedy:
    """`greedy`: a Unigram tokenizer with the shortcuts of hand-written reranker ports, such as longest match."""

    def __init__(self, tokenizer: str) -> None:
        vocabulary = read_json(ModelFiles(tokenizer).required("tokenizer.json"))["model"].get("vocab")
        self._ids = (
            {piece: i for i, (piece, _) in enumerate(vocabulary)} if isinstance(vocabulary, list) else {}
        )
        if not {"<s>", "</s>", "<pad>", "<unk>"} <= self._ids.keys():
            raise EdgeproofError(
                f"`greedy` needs a Unigram vocabulary like XLM-R's, and {tokenizer} has none."
            )
        self._longest = max(map(len, self._ids))

    def _body(self, text: str) -> list[int]:
        ids = []
        for word in text.lower().split():
            start = 0
            while start < len(word):
                ends = range(min(len(word), start + self._longest), start, -1)
                end = next((end for end in ends if word[start:end] in self._ids), start + 1)
                ids.append(self._ids.get(word[start:end], self._ids["<unk>"]))
                start = end
        return ids

    def encode(self, text: str) -> list[int]:
        return [self._ids["<s>"], *self._body(text), self._ids["</s>"]]

    def encode_pair(self, query: str, document: str, max_len: int) -> tuple[list[int], list[int]]:
        pad = self._ids["<pad>"]
        ids = [*self.encode(query), *self._body(document), self._ids["</s>"]][:max_len]
        ids += [pad] * (max_len - len(ids))
        return ids, [int(token != pad) for token in ids]


class HandWrittenChatML:
    """`chatml`: a prompt builder that writes ChatML whatever the model's template says.

    It always writes a system turn, and ends with an empty think block. It tokenizes with the reference.
    """

    def __init__(self, reference: ReferenceTokenizer) -> None:
        self._reference = reference

    def apply_chat_template(
        self, messages: list[Json], add_generation_prompt: bool, **_ignored: Any
    ) -> list[int]:
        if messages[0]["role"] != "system":
            messages = [turn("system", SYSTEM), *messages]
        prompt = "".join(
            f"<|im_start|>{message['role']}\n{text_of(message)}<|im_end|>\n" for message in messages
        )
        if add_generation_prompt:
            prompt += "<|im_start|>assistant\n<think>\n\n</think>\n\n"
        return self._reference.encode_prompts([prompt])[0]
