"""Upstream's Snapdragon builds of llama.cpp, which are whole install trees."""

import os
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from edgeproof.errors import EdgeproofError
from edgeproof.system.files import atomic, cache_dir, content_key, read_text, sha256, write_text
from edgeproof.system.locks import locked
from edgeproof.system.progress import say

if TYPE_CHECKING:
    import httpx2

UPSTREAM = "https://github.com/ggml-org/llama.cpp/releases"
DIGEST_FILE = "archive.sha256"


class Release(NamedTuple):
    prefix: Path
    archive: str
    sha256: str


def _address(path: str) -> str:
    return f"{os.environ.get('EDGEPROOF_RELEASES', UPSTREAM)}/{path}"


@contextmanager
def _get(url: str, mend: str) -> Iterator["httpx2.Response"]:
    import httpx2

    try:
        with httpx2.stream("GET", url, follow_redirects=True, timeout=60) as response:
            if not response.is_success:
                raise EdgeproofError(f"{url} gave HTTP {response.status_code}. {mend}")
            yield response
    except (httpx2.HTTPError, httpx2.InvalidURL, ImportError) as error:
        raise EdgeproofError(f"{url} could not be fetched ({error}). {mend}") from None


def latest_tag() -> str:
    mend = "Name a release with --release."
    with _get(_address("latest"), mend) as response:
        _, found, tag = response.url.path.rpartition("/tag/")
    if not found:
        raise EdgeproofError(f"{_address('latest')} leads to no release. {mend}")
    return tag


def _unpack(archive: Path, folder: Path) -> Path:
    """Returns the folder that holds include/ and lib/."""
    try:
        with tarfile.open(archive) as opened:
            opened.extractall(folder, filter="data")
    except (tarfile.TarError, EOFError):
        raise EdgeproofError(
            f"{archive.name} is not a whole archive. Check any proxy, and run again."
        ) from None
    if not (headers := list(folder.glob("*/include/llama.h"))):
        raise EdgeproofError(f"{archive.name} holds no include/llama.h, so nothing can be built against it.")
    return headers[0].parents[1]


def fetch_release(tag: str, platform: str, expected_sha256: str | None = None) -> Release:
    name = f"llama-{tag}-bin-{platform}-arm64-snapdragon.tar.gz"
    url = _address(f"download/{tag}/{name}")
    prefix = cache_dir("releases") / f"{tag}-{content_key(url, expected_sha256)}"
    with locked(prefix.with_name(f"{prefix.name}.lock"), f"another download of {name}"):
        if not prefix.is_dir():
            say(f"Fetching {name}")
            with tempfile.TemporaryDirectory(dir=prefix.parent) as scratch, atomic(prefix) as partial:
                archive = Path(scratch, name)
                mend = "Check `release`: older ones have no Snapdragon archive."
                with _get(url, mend) as response, archive.open("wb") as stream:
                    stream.writelines(response.iter_bytes())
                digest = sha256(archive)
                if expected_sha256 and digest != expected_sha256.lower():
                    raise EdgeproofError(
                        f"{name}: wrong SHA-256. Expected {expected_sha256} but got {digest}."
                    )
                _unpack(archive, Path(scratch, "unpacked")).rename(partial)
                write_text(partial / DIGEST_FILE, digest)
    return Release(prefix, name, read_text(prefix / DIGEST_FILE))
