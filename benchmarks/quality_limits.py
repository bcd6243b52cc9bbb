"""Where sound, quantized and damaged models lie against the default limits. More GGUFs may be named."""

import shutil
import sys
import tempfile
from pathlib import Path

from common import randomise, smollm2, verdict

from edgeproof.bench.deployment import deploy
from edgeproof.bench.evidence import SANITY_TEXT
from edgeproof.bench.weights import score_on_this_machine
from edgeproof.config.schema import INSTALLED, Quality, TargetSettings
from edgeproof.llama.native import Build
from edgeproof.results.evidence import Prediction
from edgeproof.system.files import read_text
from edgeproof.verdicts.quality import bits_per_byte

LIMITS = Quality()
DAMAGE = ("ffn_down", "attn_q", "blk.0.ffn_down", "blk.15.ffn_down", "blk.29.ffn_down")


def bits(model: Path) -> float:
    with deploy(TargetSettings(), {"any": model}, {INSTALLED: Build()}) as deployment:
        return bits_per_byte(
            Prediction(
                **deployment.predict(
                    deployment.baseline("any"), read_text(SANITY_TEXT), "reference", "sanity"
                )
            )
        )


quantized = {weights: smollm2(weights) for weights in ("q8_0", "q4_k_m", "q4_0", "q2_k")}
for weights, score in score_on_this_machine(quantized, smollm2("f16"), None, LIMITS.weight_tokens).items():
    side = "least" if weights == "q2_k" else "most"
    what = f"{weights} perplexity over f16's (KL {score.kl:.3f})"
    verdict(what, score.perplexity_ratio, **{side: LIMITS.max_weights_perplexity_ratio})
for model in [smollm2("f16"), *quantized.values(), *map(Path, sys.argv[1:])]:
    verdict(f"bits a byte, {model.stem}", bits(model), most=LIMITS.max_bits_per_byte)
with tempfile.TemporaryDirectory() as folder:
    for name in DAMAGE:
        randomise(damaged := Path(shutil.copy(smollm2(), folder)), name)
        verdict(f"bits a byte, {name} randomised", bits(damaged), least=LIMITS.max_bits_per_byte)
