"""llama.cpp's own tools, compiled from the pinned source and linked to the installed libraries.

The installed llama.cpp lacks the `common` library that the tools need, so it is compiled here too. Every symbol must
resolve when a tool is linked: a tool that lacks a source file fails to build, and cannot crash later for that reason.
"""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from edgeproof.llama import installed
from edgeproof.llama.source import SHA256, source_tree
from edgeproof.system.files import atomic, cache_dir, content_key, write_text
from edgeproof.system.machine import usable_cores


class Unit(NamedTuple):
    """Source files that are compiled as one, so that their headers are parsed only once."""

    patterns: str  # Globs within llama.cpp's tree, with spaces between them.
    optimisation: str = "-O0"


# This is all that test-llama-archs needs. `make test` builds that tool, so the list must stay short.
COMMON_CORE = [Unit("common/common.cpp common/log.cpp common/json.cpp")]
# Parsing a tool's arguments refers to downloads, sampling and chat templates, and so to most of the library.
# Files that cannot be compiled together, because their private names clash, are in different units.
COMMON_WHOLE = [
    *COMMON_CORE,
    Unit("common/arg.cpp common/preset.cpp"),
    Unit(
        "common/fit.cpp common/speculative.cpp common/ngram-*.cpp common/sampling.cpp common/reasoning-budget.cpp"
    ),
    Unit("common/download.cpp common/hf-cache.cpp common/file-lock.cpp vendor/cpp-httplib/httplib.cpp"),
    Unit("common/json-schema*.cpp common/trie.cpp common/unicode.cpp"),
    Unit("common/chat.cpp common/parsers/*.cpp"),
    Unit("common/chat-*.cpp common/peg-parser.cpp"),
    Unit("common/jinja/value.cpp common/jinja/caps.cpp common/jinja/lexer.cpp common/jinja/parser.cpp"),
    Unit("common/jinja/runtime.cpp common/jinja/string.cpp"),
]
TOOLS = {
    "llama-bench": [Unit("tools/llama-bench/*.cpp", "-O2"), *COMMON_WHOLE],
    "llama-perplexity": [Unit("tools/perplexity/*.cpp", "-O2"), *COMMON_WHOLE],
    "test-llama-archs": [Unit("tests/test-llama-archs.cpp"), *COMMON_CORE],
}
INCLUDES = ("include", "ggml/include", "common", "vendor", "vendor/nlohmann", "vendor/sheredom")
LIBRARIES = ("llama", "ggml", "ggml-base", "ggml-cpu", "pthread")


def compiler_flags() -> list[str]:
    includes = [f"-I{source_tree() / folder}" for folder in INCLUDES]
    # A section for each function lets the linker drop those that a tool never refers to.
    return ["-std=c++17", "-w", "-ffunction-sections", "-fdata-sections", *includes]


def compiled_object(unit: Unit, folder: Path) -> Path:
    path = folder / f"{content_key(unit)}.o"
    if not path.exists():
        sources = [file for pattern in unit.patterns.split() for file in sorted(source_tree().glob(pattern))]
        text = "".join(f'#include "{source}"\n' for source in sources)
        with atomic(path) as partial:
            command = ["c++", *compiler_flags(), unit.optimisation, "-c", "-x", "c++", "-", "-o", partial]
            subprocess.run(command, input=text, text=True, check=True)
    return path


def write_build_info(folder: Path) -> Path:
    """The source file that llama.cpp's CMake would generate."""
    template = (source_tree() / "common/build-info.cpp.in").read_text()
    text = template.replace("@LLAMA_BUILD_COMMIT@", installed.build_id().split()[0])
    path = folder / "build-info.cpp"
    write_text(path, re.sub(r"@\w+@", "0", text))
    return path


def compiled_tool(name: str) -> Path:
    """The path of the program, which is built on first use."""
    library_folder = installed.prefix() / "lib"
    folder = cache_dir("tools", content_key(SHA256, library_folder, TOOLS))
    program = folder / name
    if not program.exists():
        with ThreadPoolExecutor(usable_cores()) as pool:
            objects = list(pool.map(lambda unit: compiled_object(unit, folder), TOOLS[name]))
        linking = ["-Wl,--gc-sections", f"-L{library_folder}", *(f"-l{library}" for library in LIBRARIES)]
        with atomic(program) as partial:
            command = ["c++", *compiler_flags(), write_build_info(folder), *objects, *linking, "-o", partial]
            subprocess.run(command, check=True)
    return program


def tool_environment() -> dict[str, str]:
    return os.environ | {"LD_LIBRARY_PATH": str(installed.prefix() / "lib")}


def run_tool(name: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    command = [compiled_tool(name), *map(str, arguments)]
    done = subprocess.run(command, env=tool_environment(), capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"{name} exited with {done.returncode}:\n{done.stderr[-3000:]}")
    return done


def llama_bench(model: Path, threads: int, *arguments: object) -> list[dict]:
    """llama-bench's rows, with flash attention on."""
    done = run_tool("llama-bench", "-m", model, "-t", threads, "-fa", 1, "-o", "json", *arguments)
    return json.loads(done.stdout)
