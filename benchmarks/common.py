"""What the benchmark scripts share: the default models, and printing a figure beside its target."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from edgeproof.bench.deployment import Deployment, deploy
from edgeproof.config.schema import INSTALLED, TargetSettings
from edgeproof.llama.native import Build
from edgeproof.models.convert import convert
from edgeproof.system.files import cache_dir

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac"
GPT2 = "openai-community/gpt2@607a30d783dfa663caf39e06633721c8d4cfcd7e"
MINILM = "cross-encoder/ms-marco-MiniLM-L6-v2@233902d25c440f23af6f7d6e94d2946bac0bee0a"
XLMR = "FacebookAI/xlm-roberta-base@e73636d4f797dec63c3081bb6ed5c7b0bb3f2089"
T5 = "google-t5/t5-small@df1b051c49625cf57a3d0d8d3863ed4d13564fe4"
EDGEPROOF = [sys.executable, "-m", "edgeproof"]
ROOT = Path(__file__).parents[1]


def smollm2(weights: str = "q4_0") -> Path:
    path = cache_dir("benchmarks") / f"smollm2-{weights}.gguf"
    if not path.exists():
        convert(SMOLLM2, path, weights)
    return path


def randomise(model: Path, name: str) -> None:
    """Damage the Q4_0 tensors whose names hold `name`, in place."""
    import gguf
    import numpy as np

    rng = np.random.default_rng(0)
    for tensor in gguf.GGUFReader(model, "r+").tensors:
        if name in tensor.name:
            values = tensor.data.reshape(-1, 18)[:, 2:]  # Each block is a scale, then 32 four-bit values.
            values[:] = rng.integers(0, 256, values.shape, np.uint8)


@contextmanager
def local_deployment() -> Iterator[Deployment]:
    with deploy(TargetSettings(), {"q4_0": smollm2()}, {INSTALLED: Build()}) as deployment:
        yield deployment


def run_parts(*parts: Callable[[Deployment], None]) -> None:
    """Run the parts that the command line names, or all of them."""
    with local_deployment() as deployment:
        for part in parts:
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part(deployment)


def timed_status(command: list[object], folder: Path | None = None) -> tuple[float, int, str]:
    """Its seconds, its exit status and its output."""
    began = time.monotonic()
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    if done.returncode > 1:
        raise RuntimeError(done.stderr)
    return time.monotonic() - began, done.returncode, done.stdout


def timed(command: list[object], folder: Path | None = None) -> float:
    return timed_status(command, folder)[0]


def hunt(*arguments: object) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        wall = timed([*EDGEPROOF, "hunt", *arguments, "--json", output := Path(folder, "hunt.json")])
        return json.loads(output.read_text()) | {"wall_seconds": wall}


def verdict(what: str, value: float, least: float | None = None, most: float | None = None) -> None:
    met = (least is None or value >= least) and (most is None or value <= most)
    target = " and ".join(
        f"{word} {bound:g}" for word, bound in (("at least", least), ("at most", most)) if bound is not None
    )
    print(f"{'met ' if met else 'MISS'} {what}: {value:.4g} (target: {target})", flush=True)
