"""Comparing lists of BPE merges. Converters derive them from ranks or scores, and different lists can encode alike."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from tokenizers.models import BPE

from edgeproof.system.files import Json


def merges_of(tokens: Iterable[str], vocabulary: Mapping[str, int]) -> list[tuple[str, str]]:
    """Every pair of vocabulary entries that joins into one of `tokens`, in the order of `tokens`."""
    return [
        (token[:cut], token[cut:])
        for token in tokens
        for cut in range(1, len(token))
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]


def _merged_tokens(merges: Iterable[Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(map("".join, merges)))


def are_equivalent(model: Json, stored: Sequence[str]) -> bool:
    """Whether `stored` only leaves out merges that are never used.

    Both lists must build the same tokens in the same order. If a merge is used on any text, it is also the last merge
    used on the token that it builds. So it is enough to check that both lists encode each token's spelling alike.
    """
    own = [(left, right) for left, right in model["merges"]]
    theirs = [merge.partition(" ")[::2] for merge in stored]
    if own == theirs or not set(theirs) <= set(own) or _merged_tokens(own) != _merged_tokens(theirs):
        return False
    first, second = (BPE(model["vocab"], merges) for merges in (own, theirs))
    return all(
        [part.id for part in first.tokenize(token)] == [part.id for part in second.tokenize(token)]
        for token in _merged_tokens(own)
    )


def scores_give_merges(model: Json, scores: Sequence[float]) -> bool:
    """Whether these scores imply the model's merges. SentencePiece joins any two pieces that make a third, best first."""
    vocabulary, own = model["vocab"], [tuple(merge) for merge in model["merges"]]
    if len(scores) < len(vocabulary) or set(own) != set(merges_of(vocabulary, vocabulary)):
        return False
    return all(
        earlier >= later for earlier, later in pairwise(scores[vocabulary["".join(merge)]] for merge in own)
    )
