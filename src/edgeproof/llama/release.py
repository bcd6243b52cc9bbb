"""Downloading upstream's Snapdragon builds of llama.cpp. Each has headers as well as libraries."""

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
    prefix: Path  # The unpacked folder that holds include/ and lib/.
    archive: str  # The archive's file name.
    sha256: str  # The archive's hash.


def _release_url(path: str) -> str:
    return f"{os.environ.get('EDGEPROOF_RELEASES', UPSTREAM)}/{path}"


@contextmanager
def _get(url: str, advice: str) -> Iterator["httpx2.Response"]:
    import httpx2

    try:
        with httpx2.stream("GET", url, follow_redirects=True, timeout=60) as response:
            if not response.is_success:
                raise EdgeproofError(f"{url} gave HTTP {response.status_code}. {advice}")
            yield response
    except (httpx2.HTTPError, httpx2.InvalidURL, ImportError) as error:
        raise EdgeproofError(f"{url} could not be fetched ({error}). {advice}") from None


def latest_tag() -> str:
    advice = "Name a release with --release."
    with _get(_release_url("latest"), advice) as response:
        _, found, tag = response.url.path.rpartition("/tag/")
    if not found:
        raise EdgeproofError(f"{_release_url('latest')} does not redirect to a release. {advice}")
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


def _download(url: str, archive: Path, expected_sha256: str | None) -> str:
    """Returns the archive's SHA-256."""
    advice = "Check `release`: older releases have no Snapdragon archive."
    with _get(url, advice) as response, archive.open("wb") as stream:
        stream.writelines(response.iter_bytes())
    digest = sha256(archive)
    if expected_sha256 and digest != expected_sha256.lower():
        raise EdgeproofError(f"{archive.name}: wrong SHA-256. Expected {expected_sha256} but got {digest}.")
    return digest


def fetch_release(tag: str, platform: str, expected_sha256: str | None = None) -> Release:
    """The release in our cache. It is downloaded and unpacked on first use."""
    name = f"llama-{tag}-bin-{platform}-arm64-snapdragon.tar.gz"
    url = _release_url(f"download/{tag}/{name}")
    prefix = cache_dir("releases") / f"{tag}-{content_key(url, expected_sha256)}"
    with locked(prefix.with_name(f"{prefix.name}.lock"), f"another download of {name}"):
        if not prefix.is_dir():
            say(f"Fetching {name}")
            with tempfile.TemporaryDirectory(dir=prefix.parent) as scratch, atomic(prefix) as partial:
                archive = Path(scratch, name)
                digest = _download(url, archive, expected_sha256)
                _unpack(archive, Path(scratch, "unpacked")).rename(partial)
                write_text(partial / DIGEST_FILE, digest)
    return Release(prefix, name, read_text(prefix / DIGEST_FILE))
