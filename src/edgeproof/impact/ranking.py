"""Comparing two sets of scores for the same queries."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from scipy.stats import kendalltau

from edgeproof.impact.queries import Query
from edgeproof.impact.statistics import mean_of, share_of
from edgeproof.results.impact import Harm, RankingQuality

Scores = list[list[float]]  # By query and document.


def _relevant_ranks(query: Query, scores: Sequence[float]) -> list[int]:
    """The ranks of the relevant documents, from 1. They lose ties, or equal scores for all could look perfect."""
    order = sorted(range(len(scores)), key=lambda index: (-scores[index], index in query.relevant))
    return [rank for rank, index in enumerate(order, 1) if index in query.relevant]


def _reciprocal_ranks(queries: Sequence[Query], scores: Scores) -> np.ndarray:
    return np.array(
        [1 / _relevant_ranks(*each)[0] for each in zip(queries, scores, strict=True) if each[0].relevant]
    )


def _ndcgs(queries: Sequence[Query], scores: Scores) -> np.ndarray:
    """nDCG, over all of a query's documents."""

    def gain(ranks: Sequence[int]) -> float:
        return float(np.sum(1 / np.log2(np.add(ranks, 1))))

    ranks = (_relevant_ranks(*each) for each in zip(queries, scores, strict=True) if each[0].relevant)
    return np.array([gain(own) / gain(range(1, len(own) + 1)) for own in ranks])


def quality(queries: Sequence[Query], scores: Scores) -> RankingQuality:
    if not any(query.relevant for query in queries):
        return RankingQuality(mrr=None, ndcg=None)
    return RankingQuality(mrr=fmean(_reciprocal_ranks(queries, scores)), ndcg=fmean(_ndcgs(queries, scores)))


def _agreement(right: Sequence[float], given: Sequence[float]) -> float:
    """Kendall's tau. It is 0 if one side's scores are all equal, unless the two sides are identical."""
    return 1.0 if right == given else float(np.nan_to_num(kendalltau(right, given).statistic))


def _top_documents(scores: Sequence[float]) -> set[int]:
    return {index for index, score in enumerate(scores) if score == max(scores)}


def ranking_harm(queries: Sequence[Query], right: Scores, given: Scores, differing: int) -> Harm:
    both = list(zip(right, given, strict=True))
    changed = sum(not _top_documents(theirs) <= _top_documents(ours) for ours, theirs in both)
    return Harm(
        differing=differing,
        changed_share=share_of(changed, len(queries)),
        top1_changed=changed,
        rank_agreement=mean_of([_agreement(ours, theirs) for ours, theirs in both if len(ours) > 1]),
        score_shift=mean_of([float(np.abs(np.subtract(ours, theirs)).mean()) for ours, theirs in both]),
        mrr_change=mean_of(list(_reciprocal_ranks(queries, given) - _reciprocal_ranks(queries, right))),
        ndcg_change=mean_of(list(_ndcgs(queries, given) - _ndcgs(queries, right))),
    )
