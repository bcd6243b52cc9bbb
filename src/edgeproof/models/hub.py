"""The Hugging Face hub: pinned revisions, verified files, and a message for each way to fail."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from edgeproof.errors import EdgeproofError
from edgeproof.system.files import cache_dir, read_text, sha256, write_text
from edgeproof.system.locks import locked
from edgeproof.system.progress import say

COMMIT = re.compile(r"[0-9a-f]{40}")
_SHA256 = re.compile(r"[0-9a-f]{64}")
_HUB_ID = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@([\w./-]+))?", re.ASCII)


class Offline(EdgeproofError):
    pass


class MissingFile(EdgeproofError):
    pass


@contextmanager
def _explained(repo: str, revision: str, file: str = "") -> Iterator[None]:
    import httpx2
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        raise EdgeproofError(
            f"{repo} is gated. Accept its terms at https://huggingface.co/{repo}, then set HF_TOKEN."
        ) from None
    except errors.RevisionNotFoundError:
        raise EdgeproofError(f"{repo} has no revision '{revision}'. Name a commit, branch or tag.") from None
    except errors.RemoteEntryNotFoundError:
        raise MissingFile(f"{repo} has no file '{file}' at revision {revision}. Check its name.") from None
    except errors.RepositoryNotFoundError:
        raise EdgeproofError(
            f"'{repo}' was not found, as a path or as a repository on the hub. Check the name; a private "
            "repository needs HF_TOKEN."
        ) from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status == 404 and file:
            raise MissingFile(
                f"{repo} has no file '{file}' at revision {revision}. Check its name."
            ) from None
        kind = Offline if status == 429 or status >= 500 else EdgeproofError
        raise kind(
            f"The hub refused {repo} at revision {revision} (HTTP {status}). Check the name, HF_TOKEN and "
            "any proxy's policy."
        ) from None
    except (httpx2.TransportError, errors.OfflineModeIsEnabled) as error:
        raise Offline(
            f"No network connection to the hub, and {Path(repo, file)} is not in the cache ({error}). "
            "Connect once, or name a local file."
        ) from None
    except errors.HFValidationError as error:
        raise EdgeproofError(f"'{repo}' is not a hub id: {error}") from None


@dataclass(frozen=True)
class Repo:
    """One commit of one repository."""

    name: str
    commit: str

    def __str__(self) -> str:
        return f"{self.name}@{self.commit}"

    @classmethod
    def pin(cls, hub_id: str) -> "Repo":
        """Resolve `REPO[@REVISION]`. Offline, a branch means the commit that it last pointed to."""
        parsed = _HUB_ID.fullmatch(hub_id)
        if not parsed:
            raise EdgeproofError(f"'{hub_id}' is neither an existing path nor a hub id such as OWNER/NAME.")
        name, revision = parsed[1], parsed[2] or "main"
        if COMMIT.fullmatch(revision):
            return cls(name, revision)
        from huggingface_hub import model_info

        memo = cache_dir("hub", "refs") / quote(f"{name}@{revision}", safe="")
        try:
            with _explained(name, revision):
                write_text(memo, str(model_info(name, revision=revision, timeout=20).sha))
        except Offline:
            if not memo.exists():
                raise
        return cls(name, read_text(memo))

    @property
    def folder(self) -> Path:
        return cache_dir("hub", quote(self.name, safe=""), self.commit)

    def file(self, name: str, expected_sha256: str | None = None) -> Path:
        """The file in our cache, downloaded if it is absent or damaged."""
        if ".." in Path(name).parts or Path(name).is_absolute():
            raise EdgeproofError(f"'{name}' is not a file name inside {self.name}.")
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        digest = path.with_name(f".{path.name}.sha256")
        with locked(path.with_name(f".{path.name}.lock"), f"another download of {name}"):
            if not (path.exists() and digest.exists() and sha256(path) == read_text(digest)):
                with _explained(self.name, self.commit, name):
                    self._download(name, path)
                write_text(digest, sha256(path))
        if expected_sha256:
            verify_sha256(path, expected_sha256, f"{self.name}/{name}")
        return path

    def optional_file(self, name: str) -> Path | None:
        absent = self.folder / f".{name}.absent"  # A commit never changes, so this holds offline too.
        try:
            return None if absent.exists() else self.file(name)
        except MissingFile:
            absent.touch()
            return None

    def _download(self, name: str, path: Path) -> None:
        # hf_hub_download discards a partial file, so it cannot resume in a later run.
        from huggingface_hub import get_hf_file_metadata, hf_hub_url
        from huggingface_hub.file_download import http_get
        from huggingface_hub.utils import build_hf_headers

        url = hf_hub_url(self.name, name, revision=self.commit)
        remote = get_hf_file_metadata(url)
        partial = path.with_name(f".{path.name}.download")
        say(f"Fetching {self.name}/{name}")
        with partial.open("ab") as stream:
            if remote.size is None or stream.tell() > remote.size:
                stream.seek(stream.truncate(0))
            try:
                http_get(
                    url,
                    stream,
                    resume_size=stream.tell(),
                    expected_size=remote.size,
                    headers=build_hf_headers(),
                )
            except OSError as error:
                if type(error) is not OSError or error.errno:
                    raise
                raise Offline(
                    f"The download of {self.name}/{name} stopped early. Run again to resume."
                ) from None
        try:
            _verify_etag(partial, remote.etag or "", f"{self.name}/{name}")
        except EdgeproofError:
            partial.unlink()
            raise
        partial.replace(path)


def _git_blob_id(path: Path) -> str:
    with path.open("rb") as stream:
        header = b"blob %d\0" % path.stat().st_size
        return hashlib.file_digest(stream, lambda: hashlib.sha1(header, usedforsecurity=False)).hexdigest()


def _verify_etag(path: Path, etag: str, label: str) -> None:
    """The hub's ETag is the SHA-256 of a large file, and the git blob id of a small one."""
    if _SHA256.fullmatch(etag):
        kind, actual = "SHA-256", sha256(path)
    elif COMMIT.fullmatch(etag):
        kind, actual = "git blob id", _git_blob_id(path)
    else:
        raise EdgeproofError(
            f"{label} cannot be verified: the hub lists no hash for it. Check HF_ENDPOINT and any proxy, "
            "or name a local copy."
        )
    if actual != etag:
        raise EdgeproofError(
            f"{label}: wrong {kind}. The hub lists {etag} but sent {actual}. "
            "The download was discarded; run again."
        )


def verify_sha256(path: Path, expected: str, label: str) -> None:
    if (actual := sha256(path)) != expected.lower():
        raise EdgeproofError(
            f"{label}: wrong SHA-256. Expected {expected} but the file has {actual}. "
            "Check the revision, or correct `sha256`."
        )
