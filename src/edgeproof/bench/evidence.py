"""The untimed pass: where a configuration really runs, and whether its output is still right."""

from collections.abc import Sequence

from edgeproof.bench.plan import Configuration
from edgeproof.bench.rig import Rig
from edgeproof.bench.runner import RunnerFailed
from edgeproof.config.schema import Quality
from edgeproof.files import Record, content_key
from edgeproof.verdicts import placement

LEAST_QUALITY_DEPTH = 256  # With an empty cache, neither its type nor its handoff would be tested.
PATHS = ("prefill", "decode")


def judge_quality(scores: Record, limits: Quality) -> Record:
    problems = []
    for path in PATHS:
        score = scores[path]
        if score["non_finite"]:
            problems.append(f"{path}: non-finite logits at {score['non_finite']} positions")
            continue
        if score["kl"] > limits.max_kl:
            problems.append(f"{path}: KL {score['kl']:.3f} is over {limits.max_kl:g}")
        if score["top1"] < limits.min_top1:
            problems.append(f"{path}: top-1 agreement {score['top1']:.0%} is under {limits.min_top1:.0%}")
        if (ratio := score["perplexity_ratio"] or float("inf")) > limits.max_perplexity_ratio:
            problems.append(f"{path}: perplexity ratio {ratio:.3g} is over {limits.max_perplexity_ratio:g}")
    return scores | {"verdict": "fail" if problems else "pass", "reason": "; ".join(problems) or None}


def _judge_placement(seen: Record) -> Record:
    """Judged on the prefill graph: that is the part which `accel` and `split` both put on the device."""
    shares = {f"{kind}_share": placement.device_share(buffers) for kind, buffers in seen["prefill"].items()}
    verdict = placement.judge(shares["weights_share"], shares["matmuls_share"])
    return shares | verdict | {"buffers": {path: seen[path] for path in PATHS}}


class Examiner:
    def __init__(self, rig: Rig, limits: Quality, depths: Sequence[int]) -> None:
        self._rig, self._limits, self._depths = rig, limits, sorted(set(depths))
        self._references: dict[str, str | None] = {}

    def _window(self, weights: str) -> tuple[int, int]:
        """The depth at which quality is scored, and over how many tokens."""
        trained = self._rig.trained_context(weights)
        tokens = min(self._limits.tokens, trained // 2)
        return min(max([LEAST_QUALITY_DEPTH, *self._depths]), trained - tokens), tokens

    def _write_reference(self, weights: str) -> str | None:
        """Score CPU with F16 KV once. Returns why that failed, if it did."""
        if weights not in self._references:
            depth, tokens = self._window(weights)
            baseline = Configuration(weights, next(iter(self._rig.builds)))
            try:
                with self._rig.start(baseline, depth + tokens + 1) as runner:
                    self._rig.deepen(runner, baseline, depth)
                    runner.ask(f"reference {tokens} {content_key(weights)}")
                self._references[weights] = None
            except RunnerFailed as failure:
                self._references[weights] = f"the CPU reference failed: {failure}"
        return self._references[weights]

    def examine(self, configuration: Configuration) -> Record:
        """Raises RunnerFailed if the configuration cannot run."""
        depth, tokens = self._window(configuration.weights)
        obstacle = self._write_reference(configuration.weights) if tokens else "switched off"
        quality: Record = {"verdict": "unknown", "reason": obstacle}
        with self._rig.start(
            configuration, max(depth + tokens + 1, 128) if tokens else 128, observe=True
        ) as runner:
            seen = runner.ask("placement")
            if not obstacle:
                self._rig.deepen(runner, configuration, depth)
                scores = {
                    path: runner.ask(f"score-{path} {tokens} {content_key(configuration.weights)}")
                    for path in PATHS
                }
                quality = judge_quality(scores, self._limits) | {
                    "depth": depth,
                    "real_text": runner.greeting["real_text"],
                }
            peak = runner.ask("memory")["peak_bytes"]
        return {
            "placement": _judge_placement(seen),
            "quality": quality,
            "kv_bytes_per_token": seen["kv_bytes_per_token"],
            "estimated_bytes": peak,
        }
