"""Placement and quality, for the few configurations that might be shipped."""

from collections.abc import Mapping
from dataclasses import replace
from time import monotonic
from typing import NamedTuple

from edgeproof.bench.deployment import Deployment
from edgeproof.bench.evidence import LEAST_QUALITY_DEPTH, Examiner
from edgeproof.bench.measurements import Evidence
from edgeproof.bench.tuning.field import Test
from edgeproof.bench.weights import WeightScorer
from edgeproof.config.axes import Configuration
from edgeproof.config.schema import Quality
from edgeproof.results.advice import Probe
from edgeproof.results.evidence import QualityEvidence, WeightScore
from edgeproof.system.progress import say
from edgeproof.verdicts.choice import objection
from edgeproof.verdicts.quality import judge_quality, model_problems, weight_problems

LEAST_TOKENS, LEAST_WEIGHT_TOKENS = 32, 256
SCORING_SLOWDOWN = 2.5  # A scored token against a timed one: it needs logits, and the graph is watched.
WIDE_BATCH = 64  # As in native/engine/prefiller.cpp.


class Objection(NamedTuple):
    applies: Test
    reason: str


def _computation(each: Configuration) -> Configuration:
    """Threads and cores change no output. On the CPU, nor does the size of a micro-batch that is wide."""
    is_wide = each.mode == "cpu" and each.ubatch >= WIDE_BATCH
    return replace(
        each.apart_from_threads(), cpus="auto", ubatch=Configuration.ubatch if is_wide else each.ubatch
    )


def within(limits: Quality, seconds: float, first: Probe, prompt: int, output: int, types: int) -> Quality:
    """The same limits, on fewer tokens if scoring a configuration and its weights would take over `seconds`."""
    prefill_s, decode_s = first.prefill_s / prompt, first.rest_s / max(output - 1, 1)
    batched = 2 * limits.tokens + 2 * limits.weight_tokens * (types > 1)
    filling = 3 * max(prompt, LEAST_QUALITY_DEPTH) * prefill_s
    share = min(
        1,
        (seconds - filling) / max(SCORING_SLOWDOWN * (batched * prefill_s + limits.tokens * decode_s), 1e-9),
    )
    least = {"tokens": LEAST_TOKENS, "weight_tokens": LEAST_WEIGHT_TOKENS}
    asked = {key: getattr(limits, key) for key in least}
    return limits.model_copy(
        update={key: min(max(int(asked[key] * share), least[key]), asked[key]) for key in least}
    )


class Referee:
    """`scores` are the weight types' where they are known already. Otherwise each is scored when it is needed."""

    def __init__(
        self,
        deployment: Deployment,
        limits: Quality,
        depth: int,
        scores: Mapping[str, WeightScore] | None,
        best: str | None,
    ) -> None:
        self._deployment, self._limits, self._is_given = deployment, limits, scores is not None
        self._examiner, self._scorer = (
            Examiner(deployment, limits.tokens, [depth]),
            WeightScorer(deployment, limits.weight_tokens, best),
        )
        self.scores = dict(scores or {})
        self.evidence: dict[Configuration, Evidence] = {}
        self._passed: set[Configuration] = set()
        self._examining_s = self._weights_s = 0.0

    def knows(self, configuration: Configuration) -> Evidence | None:
        return self.evidence.get(_computation(configuration))

    def has_passed(self, configuration: Configuration) -> bool:
        return _computation(configuration) in self._passed

    def _lacks_score(self, weights: str) -> bool:
        return (
            not self._is_given
            and weights not in (*self.scores, self._scorer.best)
            and self._limits.tokens > 0
        )

    def seconds_for(self, configuration: Configuration) -> float:
        """Going by the last ones."""
        weights_s = self._weights_s or 2 * self._examining_s
        return self._examining_s + weights_s * self._lacks_score(configuration.weights)

    def _score_weights(self, weights: str) -> WeightScore | None:
        if self._lacks_score(weights):
            began = monotonic()
            self.scores[weights] = self._scorer.score(weights)
            self._weights_s = monotonic() - began
        return self.scores.get(weights)

    def examine(self, configuration: Configuration) -> Objection | None:
        """Raises RunnerFailed if it cannot run."""
        weights, computation = configuration.weights, _computation(configuration)
        score = self._score_weights(weights)
        if problem := next(weight_problems(score, self._limits), None):
            return Objection(lambda each: each.weights == weights, f"quality: fail ({problem})")
        say(f"Checking placement and quality: {weights} weights, {configuration.mode}, {configuration.kv} KV")
        began = monotonic()
        found = self._examiner.examine(computation)
        self._examining_s = monotonic() - began
        quality = judge_quality(found.quality, self._limits, score)
        self.evidence[computation] = found.replace(quality=quality)
        if not (reason := objection(configuration, found.graphs, quality)):
            self._passed.add(computation)
            return None
        if quality.obstacle or any(model_problems(quality, self._limits)):
            return Objection(lambda each: each.weights == weights, reason)
        return Objection(lambda each: _computation(each) == computation, reason)

    def enough_to_race(self, configuration: Configuration) -> Evidence:
        """One that cannot win needs only its placement."""
        if known := self.knows(configuration):
            return known
        found = Examiner(self._deployment, 0, [0]).examine(configuration)
        return found.replace(quality=QualityEvidence(reason="not scored, since it is only compared with"))
