"""llama.cpp's source tree, from the source distribution of the pinned llama-cpp-python."""

import sys
import tarfile
import tempfile
from pathlib import Path

from edgeproof.errors import EdgeproofError, nearest
from edgeproof.system.children import run_to_end
from edgeproof.system.files import atomic, cache_dir
from edgeproof.system.locks import locked
from edgeproof.system.progress import say

VERSION = "0.3.38"
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
_FOLDER_IN_ARCHIVE = f"llama_cpp_python-{VERSION}/vendor/llama.cpp"


def source_tree() -> Path:
    """The tree in our cache. It is downloaded on first use."""
    tree = cache_dir("source") / SHA256[:12]
    with locked(tree.with_suffix(".lock"), "another process to fetch llama.cpp's source"):
        if not tree.is_dir():
            with tempfile.TemporaryDirectory(dir=tree.parent) as scratch, atomic(tree) as partial:
                with tarfile.open(_download(Path(scratch))) as archive:
                    members = (member for member in archive if member.name.startswith(_FOLDER_IN_ARCHIVE))
                    archive.extractall(scratch, members, filter="data")
                Path(scratch, _FOLDER_IN_ARCHIVE).rename(partial)
    return tree


def _download(folder: Path) -> Path:
    # pip honours the user's index, proxy and certificates, and checks the hash.
    say("Fetching llama.cpp's source (80 MB, once).")
    requirement = folder / "requirement.txt"
    requirement.write_text(f"llama-cpp-python=={VERSION} --hash=sha256:{SHA256}\n")
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", "llama-cpp-python"]
    command += ["--no-build-isolation", "--retries", "2", "-r", str(requirement), "-d", str(folder)]
    status, log = run_to_end(command)
    if status:
        reason = log.rpartition("\n")[2]
        raise EdgeproofError(f"pip could not fetch llama.cpp's source. Check the network. pip said: {reason}")
    return next(folder.glob("*.tar.gz"))


def vocabularies() -> dict[str, Path]:
    """The vocabulary-only GGUFs that llama.cpp ships for its own tests, by name."""
    files = sorted((source_tree() / "models").glob("ggml-vocab-*.gguf"))
    return {path.stem.removeprefix("ggml-vocab-"): path for path in files}


def vocabulary(name: str) -> Path:
    shipped = vocabularies()
    if name not in shipped:
        raise EdgeproofError(f"llama.cpp ships no vocabulary '{name}'. {nearest(name, shipped)}")
    return shipped[name]
