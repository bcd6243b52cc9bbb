"""The untimed pass: where a configuration really runs, and how its output compares. It judges nothing."""

from collections.abc import Sequence
from pathlib import Path

from edgeproof.bench.plan import Configuration
from edgeproof.bench.rig import Rig
from edgeproof.bench.runner import RunnerFailed
from edgeproof.system.files import Record, content_key, read_text
from edgeproof.verdicts.quality import PATHS, SWITCHED_OFF

LEAST_QUALITY_DEPTH = 256  # With an empty cache, neither its type nor its handoff would be tested.
PLACEMENT_CONTEXT = 128
# Model-written, and so plain that any trained model predicts it well. The user's own text might not be.
SANITY_TEXT = Path(__file__).with_name("sanity.txt")


class Examiner:
    def __init__(self, rig: Rig, tokens: int, depths: Sequence[int]) -> None:
        self._rig, self._tokens, self._depths = rig, tokens, sorted(set(depths))
        self._references: dict[str, Record] = {}

    def _window(self, weights: str) -> tuple[int, int]:
        """The depth at which quality is scored, and over how many tokens."""
        trained = self._rig.trained_context(weights)
        tokens = min(self._tokens, trained // 2)
        return min(max([LEAST_QUALITY_DEPTH, *self._depths]), trained - tokens), tokens

    def _write_reference(self, weights: str) -> Record:
        """Score CPU with F16 KV, by itself. Where nothing can be compared with it, `obstacle` says why."""
        depth, tokens = self._window(weights)
        if not tokens:
            return {"obstacle": SWITCHED_OFF}
        baseline = self._rig.baseline(weights)
        try:
            sanity = self._rig.predict(baseline, read_text(SANITY_TEXT), "reference", "sanity")
            with self._rig.start(baseline, depth + tokens + 1) as runner:
                self._rig.deepen(runner, baseline, depth)
                reference = runner.ask(f"reference {tokens} {content_key(weights)}")
        except RunnerFailed as failure:
            return {"obstacle": f"the CPU reference failed: {failure}"}
        return {
            "obstacle": "the CPU reference gives non-finite logits" if reference["non_finite"] else None,
            "sanity": sanity,
            "reference": reference,
            "depth": depth,
            "real_text": runner.greeting["text_tokens"] > depth + tokens,
        }

    def examine(self, configuration: Configuration) -> Record:
        """Raises RunnerFailed if the configuration cannot run."""
        weights = configuration.weights
        depth, tokens = self._window(weights)
        if weights not in self._references:
            self._references[weights] = self._write_reference(weights)
        quality = dict(self._references[weights])
        context = max(depth + tokens + 1 if tokens else 0, PLACEMENT_CONTEXT)
        with self._rig.start(configuration, context, observe=True) as runner:
            seen = runner.ask("placement")
            if not quality["obstacle"]:
                self._rig.deepen(runner, configuration, depth)
                quality |= {
                    path: runner.ask(f"score-{path} {tokens} {content_key(weights)}") for path in PATHS
                }
            peak = runner.ask("memory")["peak_bytes"]
        return {
            "placement": {"buffers": {path: seen[path] for path in PATHS}},
            "quality": quality,
            "kv_bytes_per_token": seen["kv_bytes_per_token"],
            "estimated_bytes": peak,
        }
