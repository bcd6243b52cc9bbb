"""The Hugging Face hub: pinned revisions, and verified files in the user's own Hugging Face cache."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from json import JSONDecodeError
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from edgeproof.errors import EdgeproofError
from edgeproof.models.digests import WrongHash, verify_etag, verify_sha256
from edgeproof.models.hub_errors import Busy, Offline, explained, not_the_hub
from edgeproof.system.files import cache_dir, read_json, read_text, write_json, write_text
from edgeproof.system.progress import say

COMMIT = re.compile(r"[0-9a-f]{40}")
_HUB_ID = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@([\w./-]+))?", re.ASCII)


def _memo(kind: str, name: str, revision: str) -> Path:
    return cache_dir("hub", kind) / quote(f"{name}@{revision}", safe="")


# huggingface_hub retries downloads, but not calls to its API.
@retry(retry=retry_if_exception_type(Busy), stop=stop_after_attempt(4), wait=wait_exponential(), reraise=True)
def _look_up(name: str, revision: str) -> str:
    """The commit that a revision names. Its list of files is noted on the way."""
    from huggingface_hub import model_info

    try:
        with explained(name, revision):
            found = model_info(name, revision=revision, timeout=20)
    except (JSONDecodeError, UnicodeDecodeError, TypeError, KeyError):
        raise not_the_hub(name) from None
    if not (found.sha and COMMIT.fullmatch(found.sha) and found.siblings is not None):
        raise not_the_hub(name)
    write_json(_memo("files", name, found.sha), [file.rfilename for file in found.siblings])
    return found.sha


def _last_known_commit(name: str, revision: str) -> str | None:
    from huggingface_hub import errors, resolve_revision

    if (memo := _memo("refs", name, revision)).exists():
        return read_text(memo)
    with suppress(errors.RevisionResolutionError):
        return str(resolve_revision(name, revision=revision, local_files_only=True).resolved)
    return None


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
        try:
            commit = _look_up(name, revision)
        except Offline:
            if known := _last_known_commit(name, revision):
                return cls(name, known)
            raise
        write_text(_memo("refs", name, revision), commit)
        return cls(name, commit)

    def file(self, name: str, expected_sha256: str | None = None) -> Path:
        """The file in the cache, downloaded if it is absent or damaged."""
        if ".." in Path(name).parts or Path(name).is_absolute():
            raise EdgeproofError(f"'{name}' is not a file name inside {self.name}.")
        path = self._fetch(name)
        if expected_sha256:
            verify_sha256(path, expected_sha256, f"{self.name}/{name}")
        return path

    def optional_file(self, name: str) -> Path | None:
        """Only the hub's own word makes a file absent. A bare 404 may be a proxy's."""
        cached = self._cached(name)
        is_present = name in self._file_names() if cached is None else bool(cached)
        return self.file(name) if is_present else None

    def _file_names(self) -> list[str]:
        memo = _memo("files", self.name, self.commit)
        if not memo.exists() and _look_up(self.name, self.commit) != self.commit:
            raise not_the_hub(self.name)
        return list(read_json(memo))

    def _cached(self, name: str) -> Path | Literal[False] | None:
        """False for a file that the hub has said is absent, and None if the cache knows nothing."""
        from huggingface_hub import try_to_load_from_cache

        with explained(self.name, self.commit, name):
            found = try_to_load_from_cache(self.name, name, revision=self.commit)
        if found is None:
            return None
        return Path(found) if isinstance(found, str) else False

    def _listed_hash(self, name: str, path: Path) -> str:
        """The cache names each blob by it. Without symbolic links there are no blobs, and the hub is asked."""
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        if path.is_symlink():
            return Path(os.readlink(path)).name
        memo = _memo("hashes", self.name, f"{self.commit}/{name}")
        if not memo.exists():
            with explained(self.name, self.commit, name):
                listed = get_hf_file_metadata(hf_hub_url(self.name, name, revision=self.commit)).etag
            write_text(memo, listed or "")
        return read_text(memo)

    def _verified(self, name: str, path: Path) -> Path:
        """A damaged file is removed, so that neither we nor another tool take it from the cache again."""
        try:
            verify_etag(path, self._listed_hash(name, path), f"{self.name}/{name}")
        except WrongHash:
            path.resolve().unlink(missing_ok=True)
            path.unlink(missing_ok=True)
            raise
        return path

    def _fetch(self, name: str) -> Path:
        from huggingface_hub import hf_hub_download

        if cached := self._cached(name):
            with suppress(WrongHash):
                return self._verified(name, cached)
        say(f"Fetching {self.name}/{name}")
        with explained(self.name, self.commit, name):
            return self._verified(name, Path(hf_hub_download(self.name, name, revision=self.commit)))
