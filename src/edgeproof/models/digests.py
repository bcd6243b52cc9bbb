"""Holding a file to the hash that the hub, or the user, lists for it."""

import hashlib
import re
from pathlib import Path

from edgeproof.errors import EdgeproofError
from edgeproof.system.files import sha256

_SHA256 = re.compile(r"[0-9a-f]{64}")
_BLOB_ID = re.compile(r"[0-9a-f]{40}")


class WrongHash(EdgeproofError):
    """The file is not what the hub lists, or the hub lists no hash."""


def _git_blob_id(path: Path) -> str:
    with path.open("rb") as stream:
        header = b"blob %d\0" % path.stat().st_size
        return hashlib.file_digest(stream, lambda: hashlib.sha1(header, usedforsecurity=False)).hexdigest()


def verify_etag(path: Path, etag: str, label: str) -> None:
    """The hub's ETag is the SHA-256 of a large file, and the git blob id of a small one."""
    if _SHA256.fullmatch(etag):
        kind, actual = "SHA-256", sha256(path)
    elif _BLOB_ID.fullmatch(etag):
        kind, actual = "git blob id", _git_blob_id(path)
    else:
        raise WrongHash(
            f"{label} cannot be verified: the hub lists no hash for it. Check HF_ENDPOINT and any proxy, "
            "or name a local copy."
        )
    if actual != etag:
        raise WrongHash(
            f"{label}: wrong {kind}. The hub lists {etag} but sent {actual}. "
            "The download was discarded; run again."
        )


def verify_sha256(path: Path, expected: str, label: str) -> None:
    if (actual := sha256(path)) != expected.lower():
        raise EdgeproofError(
            f"{label}: wrong SHA-256. Expected {expected} but the file has {actual}. "
            "Check the revision, or correct `sha256`."
        )
