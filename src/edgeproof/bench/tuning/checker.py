"""Checking placement and quality, for the few configurations that might be shipped."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from time import monotonic
from typing import NamedTuple

from edgeproof.bench.deployment import Deployment
from edgeproof.bench.evidence import LEAST_QUALITY_DEPTH, Examiner
from edgeproof.bench.measurements import Evidence
from edgeproof.bench.weights import WeightScorer
from edgeproof.config.axes import Configuration
from edgeproof.config.schema import Quality, Workload
from edgeproof.results.advice import Probe
from edgeproof.results.evidence import QualityEvidence, QualityLimits, WeightScore
from edgeproof.system.progress import say
from edgeproof.verdicts.choice import why_not_eligible
from edgeproof.verdicts.quality import judge_quality, model_problems, weight_problems

LEAST_TOKENS, LEAST_WEIGHT_TOKENS = 32, 256
SCORING_SLOWDOWN = (
    2.5  # A scored token is slower than a timed one: it needs logits, and the graph is observed.
)
WIDE_BATCH = 64  # As in native/engine/prefiller.cpp.


class Rejection(NamedTuple):
    """A reason to drop a configuration, and a test for all the configurations that it applies to."""

    applies_to: Callable[[Configuration], bool]
    reason: str


def _computation(each: Configuration) -> Configuration:
    """The same for all configurations that give the same output, so that they can share one check.

    Threads and cores do not change the output. On the CPU, neither does the size of a wide micro-batch.
    """
    is_wide = each.mode == "cpu" and each.ubatch >= WIDE_BATCH
    return replace(
        each.apart_from_threads(), cpus="auto", ubatch=Configuration.ubatch if is_wide else each.ubatch
    )


def shortened_to_fit(
    quality: Quality, seconds: float, probe: Probe, workload: Workload, scores_weights: bool
) -> Quality:
    """`quality` with fewer tokens, if checking one configuration would take over `seconds` at the probe's speed."""
    prefill_s = probe.prefill_s / workload.prompt_tokens
    decode_s = probe.rest_s / max(workload.output_tokens - 1, 1)
    batched_tokens = 2 * quality.tokens  # Once for the reference, and once for the configuration.
    if scores_weights:
        batched_tokens += 2 * quality.weight_tokens
    filling_s = 3 * max(workload.prompt_tokens, LEAST_QUALITY_DEPTH) * prefill_s
    scoring_s = SCORING_SLOWDOWN * (batched_tokens * prefill_s + quality.tokens * decode_s)
    share = (seconds - filling_s) / max(scoring_s, 1e-9)

    def shortened(asked: int, least: int) -> int:
        return min(max(int(asked * share), least), asked)

    return quality.model_copy(
        update={
            "tokens": shortened(quality.tokens, LEAST_TOKENS),
            "weight_tokens": shortened(quality.weight_tokens, LEAST_WEIGHT_TOKENS),
        }
    )


class Checker:
    """Checks configurations at the given `depth`, and remembers the evidence.

    Without `weight_scores`, each weight type is scored when it is first needed. `passed` is the evidence for
    configurations that benchmarks have found eligible. Those are not checked again.
    """

    def __init__(
        self,
        deployment: Deployment,
        quality: Quality,
        depth: int,
        weight_scores: Mapping[str, WeightScore] | None,
        reference_weights: str | None,
        passed: Mapping[Configuration, Evidence] | None = None,
    ) -> None:
        self._deployment, self._limits = deployment, QualityLimits.of(quality)
        self._examiner = Examiner(deployment, quality.tokens, [depth])
        self._scorer = WeightScorer(deployment, quality.weight_tokens, reference_weights)
        self._scores_weights = weight_scores is None and quality.tokens > 0
        self.weight_scores = dict(weight_scores or {})
        self.passed_in_benchmarks = dict(passed or {})
        self.checked: dict[Configuration, Evidence] = {}  # By computation.
        self._passed: set[Configuration] = set()
        self._last_check_s = self._last_weights_s = 0.0

    def evidence_for(self, configuration: Configuration) -> Evidence | None:
        return self.passed_in_benchmarks.get(configuration) or self.checked.get(_computation(configuration))

    def has_passed(self, configuration: Configuration) -> bool:
        return configuration in self.passed_in_benchmarks or _computation(configuration) in self._passed

    def _needs_score(self, weights: str) -> bool:
        return self._scores_weights and weights not in (*self.weight_scores, self._scorer.reference)

    def seconds_for(self, configuration: Configuration) -> float:
        """How long a check would take, going by the last one."""
        if not self._needs_score(configuration.weights):
            return self._last_check_s
        return self._last_check_s + (self._last_weights_s or 2 * self._last_check_s)

    def _score_weights(self, weights: str) -> WeightScore | None:
        if self._needs_score(weights):
            began = monotonic()
            self.weight_scores[weights] = self._scorer.score(weights)
            self._last_weights_s = monotonic() - began
        return self.weight_scores.get(weights)

    def check(self, configuration: Configuration) -> Rejection | None:
        """None if it is eligible. Raises RunnerFailed if it cannot run."""
        weights, computation = configuration.weights, _computation(configuration)
        score = self._score_weights(weights)
        if problem := next(weight_problems(score, self._limits), None):
            return Rejection(lambda each: each.weights == weights, f"quality: fail ({problem})")
        say(f"Checking placement and quality: {weights} weights, {configuration.mode}, {configuration.kv} KV")
        began = monotonic()
        evidence = self.checked[computation] = self._examiner.examine(computation)
        self._last_check_s = monotonic() - began
        quality = judge_quality(evidence.quality, self._limits, score)
        if not (reason := why_not_eligible(configuration, evidence.graphs, quality)):
            self._passed.add(computation)
            return None
        if quality.obstacle or any(model_problems(quality, self._limits)):
            return Rejection(lambda each: each.weights == weights, reason)
        return Rejection(lambda each: _computation(each) == computation, reason)

    def evidence_to_race(self, configuration: Configuration) -> Evidence:
        """A configuration that was not checked cannot win, so only its placement is needed."""
        if known := self.evidence_for(configuration):
            return known
        evidence = Examiner(self._deployment, 0, [0]).examine(configuration)
        return evidence.replace(
            quality=QualityEvidence(obstacle="not scored, since it is only compared with")
        )
