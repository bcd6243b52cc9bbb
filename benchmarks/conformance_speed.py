"""Measures the time and memory of the tokenizer commands, by running them on llama.cpp's vocabularies.

sweep         times a hunt that tries every Unicode scalar value.
audit         times the audit of a large vocabulary.
check_speed   times `check` against a minimal loop that makes the same calls to llama.cpp.
check_memory  compares the peak memory of `check` on two files, one ten times as long as the other.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import psutil
from common import EDGEPROOF, GPT2, XLMR, argument_parser, figure, run, run_hunt, size, verdict

import edgeproof
from edgeproof.llama.source import vocabulary

SWEEP_LIMIT = size(["--seconds", 600], short=["--cases", 100])
TIMED_LINES = size(200_000, short=1000)
TIMED_ROUNDS = size(5, short=1)
MEMORY_LINES = size(1_000_000, short=1000)
MINIMAL_LOOP = """
import base64, sys, llama_cpp as llama
options = llama.llama_model_default_params(); options.vocab_only = True
vocab = llama.llama_model_get_vocab(llama.llama_model_load_from_file(sys.argv[1].encode(), options))
ids, same = (llama.llama_token * 65536)(), 0
for line in open(sys.argv[2], "rb"):
    text, expected = line.rstrip(b"\\n").split(b"\\t")
    text = base64.b64decode(text)
    count = llama.llama_tokenize(vocab, text, len(text), ids, len(ids), True, True)
    same += ids[:count] == [int(i) for i in expected.split(b",") if i]
"""


def reference_lines(tsv: Path) -> list[bytes]:
    """Write GPT-2's reference for the built-in corpus, and return its lines without the header."""
    edgeproof.reference(GPT2, tsv)
    return [line for line in tsv.read_bytes().splitlines(keepends=True) if not line.startswith(b"#")]


def write_repeated(tsv: Path, lines: Sequence[bytes], count: int) -> None:
    with tsv.open("wb") as stream:
        stream.writelines(islice(cycle(lines), count))


def peak_mib(command: Sequence[object]) -> float:
    """The peak memory of a command and its worker process together, sampled twice a second."""
    process = psutil.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children()]))
        time.sleep(0.5)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return peak / 2**20


def sweep() -> None:
    result, seconds = run_hunt("llama.cpp:gpt-2", "--tokenizer", GPT2, "--only", "sweep", *SWEEP_LIMIT)
    swept = result["coverage"]["code_points"]
    verdict(f"seconds to sweep {swept:,} scalar values and explain the differences", seconds, most=60)


def audit() -> None:
    seconds = run([*EDGEPROOF, "audit", "llama.cpp:nomic-bert-moe", "--tokenizer", XLMR]).seconds
    figure(f"auditing 250,002 tokens: {seconds:.1f} s")


def check_speed() -> None:
    with tempfile.TemporaryDirectory() as folder:
        tsv, model = Path(folder, "ref.tsv"), vocabulary("gpt-2")
        write_repeated(tsv, reference_lines(tsv), TIMED_LINES)
        check, loop = [*EDGEPROOF, "check", model, tsv], [sys.executable, "-c", MINIMAL_LOOP, model, tsv]
        ratios = [run(check).seconds / run(loop).seconds for _ in range(TIMED_ROUNDS)]
    verdict(f"the time of check over a minimal loop's, {TIMED_LINES:,} lines", median(ratios), most=1.5)


def check_memory() -> None:
    with tempfile.TemporaryDirectory() as folder:
        tsv, peaks = Path(folder, "ref.tsv"), []
        brief_lines = [line for line in reference_lines(tsv) if len(line) < 24]
        for count in (MEMORY_LINES, 10 * MEMORY_LINES):
            write_repeated(tsv, brief_lines, count)
            peaks.append(peak_mib([*EDGEPROOF, "check", vocabulary("gpt-2"), tsv]))
    what = f"peak memory at {10 * MEMORY_LINES:,} lines over that at {MEMORY_LINES:,} ({peaks[0]:.0f} MiB)"
    verdict(what, peaks[1] / peaks[0], most=1.05)


def main() -> None:
    for part in argument_parser(__doc__, parts=[sweep, audit, check_speed, check_memory]).parse_args().parts:
        part()


if __name__ == "__main__":
    main()
