"""Measures how often `edgeproof upgrade` fails a build that is 10% slower, and how often it fails an unchanged one.

The slower build is the installed llama.cpp, with a busy wait linked in after every call of the model.
"""

import json
import subprocess
import tempfile
from pathlib import Path

from common import EDGEPROOF, Finished, argument_parser, run, size, smollm2, verdict

from edgeproof.llama import installed
from edgeproof.system.files import cache_dir

RUNS = size(20, short=1)
UPGRADE_OPTIONS = size([], short=["--seconds", 0, "--phase", "decode", "--depth", 0, "--no-quality"])
# An unoptimised runner compiles several times as fast.
CMAKE_ARGS = size([], short=["-DCMAKE_BUILD_TYPE=None", "-DCMAKE_UNITY_BUILD=ON"])
# The linker's --wrap sends the runner's calls of llama_process here. Each takes a ninth longer, so the rate falls by 10%.
SLOWDOWN_SOURCE = """
#include <time.h>
__attribute__((weak)) int __real_llama_process(void*, int, void*);
static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}
int __wrap_llama_process(void* context, int type, void* batch) {
    const double began = now();
    const int status = __real_llama_process(context, type, batch);
    const double until = began + (now() - began) / 0.9;
    while (now() < until) {}
    return status;
}
"""


def compile_slower_build(study: Path) -> None:
    """Add a build named `slower` to the study's params.yaml, and compile it."""
    slowdown = cache_dir("benchmarks") / "slowdown.o"
    subprocess.run(
        ["cc", "-c", "-fPIC", "-x", "c", "-", "-o", slowdown], input=SLOWDOWN_SOURCE, text=True, check=True
    )
    prefix = cache_dir("benchmarks", "prefix")
    for name, folder in (("include", installed.prefix() / "include"), ("lib", installed.library_dir())):
        (prefix / name).unlink(missing_ok=True)
        (prefix / name).symlink_to(folder)
    linking = f"-DCMAKE_EXE_LINKER_FLAGS=-Wl,--wrap=llama_process {slowdown}"
    build = {"prefix": str(prefix), "cmake_args": [linking, *CMAKE_ARGS]}
    (study / "params.yaml").write_text(json.dumps({"builds": {"slower": build}}))
    run([*EDGEPROOF, "build", "slower"], study)


def run_upgrades(study: Path, new_build: str, count: int) -> list[Finished]:
    command = [*EDGEPROOF, "upgrade", smollm2(), "--new-build", new_build, *UPGRADE_OPTIONS]
    runs = []
    for _ in range(count):
        done = run(command, study, statuses=(0, 1))
        print(f"       {done.seconds:.0f} s, exit {done.status}: {done.output.splitlines()[-1]}", flush=True)
        runs.append(done)
    return runs


def share_that_fails(runs: list[Finished]) -> float:
    return sum(each.status == 1 for each in runs) / len(runs)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("slower_runs", nargs="?", type=int, default=RUNS, help="default: %(default)s")
    parser.add_argument("unchanged_runs", nargs="?", type=int, default=RUNS, help="default: %(default)s")
    arguments = parser.parse_args()
    if min(arguments.slower_runs, arguments.unchanged_runs) < 1:
        parser.error("each kind of build needs at least one run.")
    with tempfile.TemporaryDirectory() as folder:
        study = Path(folder)
        compile_slower_build(study)
        slower = run_upgrades(study, "slower", arguments.slower_runs)
        verdict(f"share of {len(slower)} slower builds that fail", share_that_fails(slower), least=0.9)
        unchanged = run_upgrades(study, "installed", arguments.unchanged_runs)
        verdict(
            f"share of {len(unchanged)} unchanged builds that fail", share_that_fails(unchanged), most=0.05
        )
    verdict("the longest run's seconds", max(each.seconds for each in slower + unchanged), most=60)


if __name__ == "__main__":
    main()
