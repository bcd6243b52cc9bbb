"""A deliberately wrong tokenizer: the shortcuts that hand-written reranker ports commonly take."""

from edgeproof.errors import EdgeproofError
from edgeproof.models.locate import ModelFiles
from edgeproof.system.files import read_json


class Greedy:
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
