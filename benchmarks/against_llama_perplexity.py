"""Our quality figures beside llama-perplexity's, on the same tokens: q8_0 KV against F16."""

import re
import tempfile
from pathlib import Path

from common import local_deployment, smollm2
from llama_tools import run_tool

from edgeproof.bench.deployment import default_text
from edgeproof.config.axes import Configuration

CONTEXT = 1024
# llama-perplexity scores the second half of a chunk.
DEPTH, TOKENS = CONTEXT // 2, CONTEXT // 2 - 1
PATTERNS = {
    "kl": r"Mean +KLD: +([\d.]+)",
    "top1": r"Same top p: +([\d.]+)",
    "perplexity": r"Mean PPL\(Q\) +: +([\d.]+)",
    "perplexity_ratio": r"Mean PPL\(Q\)/PPL\(base\) +: +([\d.]+)",
}

with local_deployment() as deployment, tempfile.TemporaryDirectory() as folder:
    for kv, command in (("f16", "reference"), ("q8_0", "score-prefill")):
        configuration = Configuration("q4_0", "installed", kv=kv)
        with deployment.start(configuration, CONTEXT, score=True) as runner:
            deployment.deepen(runner, configuration, DEPTH)
            ours = runner.ask(f"{command} {TOKENS} base")
    text, base = Path(folder, "text.txt"), Path(folder, "base.kld")
    text.write_text(default_text()[:30_000])
    shared = (
        "-m",
        smollm2(),
        "-f",
        text,
        "-c",
        CONTEXT,
        "-b",
        CONTEXT,
        "--chunks",
        1,
        "-fa",
        "on",
        "--no-escape",
        "--kl-divergence-base",
        base,
    )
    run_tool("llama-perplexity", *shared)
    done = run_tool("llama-perplexity", *shared, "--kl-divergence", "-ctk", "q8_0", "-ctv", "q8_0")
    for name, pattern in PATTERNS.items():
        theirs = float(re.findall(pattern, done.stdout + done.stderr)[0]) / (100 if name == "top1" else 1)
        print(f"{name}: ours {ours[name]:.5f}, llama-perplexity {theirs:.5f}")
