"""Whether the programs for which `tune` prints settings reach its rates with them: printed_settings.py LLAMA_PREFIX

LLAMA_PREFIX is an installed llama.cpp with llama-server and llama-cli. Each program takes turns with our runner on
the same llama.cpp. The settings are far from the defaults, so that a program which ignored them would show.
"""

import json
import math
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import llama_cpp
from common import smollm2, verdict

from edgeproof.bench.deployment import default_text, deploy
from edgeproof.config.axes import Configuration
from edgeproof.config.schema import TargetSettings
from edgeproof.llama.native import Build
from edgeproof.results.advice import Flags
from edgeproof.verdicts import intervals
from edgeproof.wording.flags import flags_for

PROMPT, OUTPUT, CONTEXT, ROUNDS = 256, 32, 512, 10
PREFIX = Path(sys.argv[1])
CHOSEN = Configuration("q4_0", "b", kv="q8_0", threads=1, prefill_threads=2, ubatch=128)
TOKENS = list(range(1000, 1000 + PROMPT))
Timer = Callable[[], float]  # The seconds of one request.


@contextmanager
def server(flags: Flags) -> Iterator[Timer]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    body = {
        "prompt": TOKENS,
        "n_predict": OUTPUT,
        "ignore_eos": True,
        "temperature": 0,
        "cache_prompt": False,
    }

    def request() -> float:
        sent = Request(f"http://127.0.0.1:{port}/completion", json.dumps(body).encode())
        timings = json.load(build_opener(ProxyHandler({})).open(sent))["timings"]
        return (timings["prompt_ms"] + timings["predicted_ms"]) / 1000

    command = [PREFIX / "bin/llama-server", *flags.llama_server, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                time.sleep(0.5)
                with suppress(OSError):
                    request()
                    break
            yield request
        finally:
            process.kill()


@contextmanager
def cli(flags: Flags) -> Iterator[Timer]:
    def request() -> float:
        """From the rates that it prints. With its chat template, this prompt has about PROMPT tokens."""
        options = ["-st", "-p", default_text()[:1000], "-n", str(OUTPUT), "--ignore-eos", "--temp", "0"]
        shown = subprocess.run(
            [PREFIX / "bin/llama-cli", *flags.llama_cli, *options], capture_output=True, text=True
        ).stdout
        prefill, decode = map(float, re.findall(r"([\d.]+) t/s", shown))
        return PROMPT / prefill + OUTPUT / decode

    yield request


@contextmanager
def python(flags: Flags) -> Iterator[Timer]:
    model = llama_cpp.Llama(**flags.llama_cpp_python, verbose=False)

    def request() -> float:
        model.reset()
        began = time.monotonic()
        for _ in zip(range(OUTPUT), model.generate(TOKENS, temp=0), strict=False):
            pass
        return time.monotonic() - began

    yield request


for name, program, build in (
    ("llama-server", server, Build(str(PREFIX))),
    ("llama-cli", cli, Build(str(PREFIX))),
    ("llama-cpp-python", python, Build()),
):
    with deploy(TargetSettings(), {"q4_0": smollm2()}, {"b": build}) as deployment:
        with (
            program(flags_for(CHOSEN, str(smollm2()), CONTEXT, deployment.builds["b"], {})) as theirs,
            deployment.start(CHOSEN, CONTEXT) as runner,
        ):
            logs = [
                math.log(runner.ask(f"request {PROMPT} {OUTPUT}")["seconds"] / theirs())
                for _ in range(ROUNDS + 1)
            ][1:]
        ratio, low, high = intervals.interval(logs)
        verdict(f"{name} over our rate: {ratio:.3f} ({low:.3f} to {high:.3f}); its upper end", high, least=1)
