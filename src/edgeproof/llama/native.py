"""Building native/ against a llama.cpp, once for each combination of the two."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from edgeproof.config.schema import BuildSettings
from edgeproof.errors import EdgeproofError
from edgeproof.llama import installed, ndk
from edgeproof.llama.release import Release, fetch_release
from edgeproof.llama.source import source_tree
from edgeproof.system.children import run_to_end
from edgeproof.system.files import BUNDLE, cache_dir, content_key, read_text, tree_key
from edgeproof.system.locks import locked
from edgeproof.system.machine import usable_cores
from edgeproof.system.progress import say

NATIVE = (BUNDLE / "native").resolve()
RUNNER = "edgeproof-runner"
NDK = "ndk"
# The newest parts of llama.h that native/ cannot do without.
_NEEDED = ("llama_get_memory", "llama_flash_attn_type", "llama_model_is_hybrid", "llama_model_n_swa")
OLDEST_TESTED = "b9222"
# Raise it when a change to native/core or native/runner changes what is measured. Stored timings are then redone.
RUNNER_VERSION = "1"


@dataclass(frozen=True)
class Build:
    """A llama.cpp to build against. Without a prefix, it is the one that llama-cpp-python installed."""

    prefix: str | None = None
    cmake_args: tuple[str, ...] = ()
    release: Release | None = None

    @classmethod
    def of(cls, settings: BuildSettings | None) -> "Build":
        """From an entry of params.yaml's `builds`."""
        if settings is None:
            return cls()
        arguments = list(settings.cmake_args)
        if settings.toolchain == NDK:
            arguments = [f"-DCMAKE_TOOLCHAIN_FILE={ndk.find_toolchain()}", *ndk.CMAKE_ARGS, *arguments]
        elif toolchain := settings.toolchain:
            arguments.insert(0, f"-DCMAKE_TOOLCHAIN_FILE={Path(toolchain).expanduser().absolute()}")
        if settings.release:
            release = fetch_release(settings.release, settings.platform, settings.sha256)
            return cls(str(release.prefix), tuple(arguments), release)
        return cls(str(Path(settings.prefix or "").expanduser()), tuple(arguments))

    def libraries(self) -> list[Path]:
        """llama.cpp's shared libraries, the Hexagon skeletons among them."""
        folders = (
            [Path(self.prefix, name) for name in ("lib", "lib64")]
            if self.prefix
            else [installed.library_dir()]
        )
        patterns = ("libllama.*", "libggml*")
        found = sorted(path for folder in folders for pattern in patterns for path in folder.glob(pattern))
        if not any(path.name.startswith("libllama.") for path in found):
            raise EdgeproofError(
                f"{self.prefix} holds no lib/libllama. Name the folder that `cmake --install` wrote for llama.cpp."
            )
        return found

    def identity(self, runner_version: str = RUNNER_VERSION) -> str:
        """Equal for builds that behave alike, wherever they lie."""
        llama_cpp = tree_key(self.libraries()) if self.prefix else installed.build_id()
        return content_key(llama_cpp, self.cmake_args, runner_version)

    @property
    def _prefix(self) -> Path:
        return Path(self.prefix).absolute() if self.prefix else installed.prefix()

    def folder(self) -> Path:
        # CMake writes absolute paths into what it builds, so a folder that has moved is of no use.
        places = (self._prefix, NATIVE, cache_dir("native").resolve())
        return cache_dir("native", content_key(self.identity(), tree_key([NATIVE]), places))

    def is_made(self) -> bool:
        """Whether the runner has been compiled."""
        return (self.folder() / f"{RUNNER}.done").exists()

    def make(self, target: str = RUNNER) -> Path:
        """Compile a CMake target unless that is done, and return the folder that holds it."""
        folder = self.folder()
        done = folder / f"{target}.done"
        with locked(folder / "lock", "another process to finish compiling"):
            if not done.exists():
                say(f"Compiling {target} (once).")
                started = folder / "unfinished"
                if started.exists():  # A killed compiler can leave half an object file that looks current.
                    shutil.rmtree(folder / "CMakeFiles", ignore_errors=True)
                started.touch()
                self._configure(folder)
                cmake("--build", folder, "--target", target, "--parallel", usable_cores())
                started.rename(done)
        return folder

    def _require_new_enough(self) -> None:
        header = self._prefix / "include/llama.h"
        name = self.release.archive if self.release else self.prefix
        if not header.is_file():
            raise EdgeproofError(
                f"{name} has no include/llama.h. Name the folder that `cmake --install` wrote."
            )
        declared = read_text(header)
        if lacking := [symbol for symbol in _NEEDED if symbol not in declared]:
            raise EdgeproofError(
                f"The llama.cpp in {name} is too old: it lacks {', '.join(lacking)}. Use {OLDEST_TESTED} or later."
            )

    def _configure(self, folder: Path) -> None:
        if self.prefix:
            self._require_new_enough()
        settings = {
            "LLAMA_PREFIX": self._prefix,
            "LLAMA_SOURCE": source_tree(),
            "EDGEPROOF_RPC": not self.prefix,
        }
        cmake(
            "-S",
            NATIVE,
            "-B",
            folder,
            *(f"-D{name}={value}" for name, value in settings.items()),
            *self.cmake_args,
        )


def cmake(*arguments: object) -> None:
    from cmake import CMAKE_BIN_DIR

    # An enclosing `make` passes on flags and a job server that are not ours.
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))
    }
    status, log = run_to_end([Path(CMAKE_BIN_DIR, "cmake"), *arguments], environment)
    if status:
        tail = "\n".join(log.splitlines()[-30:])
        lacks_a_tool = "CMAKE_CXX_COMPILER" in log or "CMAKE_MAKE_PROGRAM" in log
        hint = " It needs a C++17 compiler and make." if lacks_a_tool else ""
        raise EdgeproofError(f"Building native/ failed.{hint}\n{tail}")
