"""A git revision of the study in this folder: its report, or the whole study laid out in a temporary folder."""

import json
import os
import subprocess
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from edgeproof.errors import EdgeproofError
from edgeproof.pipeline.rules import RESULTS
from edgeproof.results.study import StudyResult
from edgeproof.verdicts.loading import STUDY_FILE, parse_study


@contextmanager
def _dvc_at(revision: str) -> Iterator[Any]:
    from dvc.exceptions import DvcException
    from dvc.repo import Repo
    from dvc.scm import SCMError

    try:
        with Repo.open(None, rev=revision, uninitialized=True) as repo:
            yield repo
    except (DvcException, SCMError, OSError, json.JSONDecodeError, subprocess.CalledProcessError) as error:
        raise EdgeproofError(
            f"'{revision}' is neither a path nor a git revision whose {STUDY_FILE} DVC can read ({error}). "
            "A revision needs a committed dvc.lock, and its data in the cache or a remote."
        ) from None


def _dvc_root(repo: Any) -> Path:
    """At a revision, DVC gives its folder as a path within git's tree."""
    return Path(repo.scm.root_dir, repo.root_dir.lstrip("/"))


def _in_dvc(repo: Any, path: Path | str) -> str:
    return "/" + Path(path).absolute().relative_to(_dvc_root(repo)).as_posix()


def report_at(revision: str) -> StudyResult:
    with _dvc_at(revision) as repo:
        return parse_study(json.loads(repo.dvcfs.read_bytes(_in_dvc(repo, STUDY_FILE))), revision)


def _git(root: Path, *arguments: str, **environment: str) -> str:
    done = subprocess.run(
        ["git", *arguments], cwd=root, env=os.environ | environment, check=True, capture_output=True
    )
    return os.fsdecode(done.stdout)


def _link_what_is_absent(real: Path, copy: Path, left_out: Collection[Path]) -> None:
    with suppress(PermissionError):
        for entry in real.iterdir():
            twin = copy / entry.name
            if twin.is_dir() and not twin.is_symlink():
                if entry.is_dir():
                    _link_what_is_absent(entry, twin, left_out)
            elif not os.path.lexists(twin) and entry not in left_out:
                twin.symlink_to(entry)


def _check_out(repo: Any, copy_of: Callable[[Path], Path], index: Path) -> set[Path]:
    """Write the revision's files from git. Returns the files and folders that git tracks now."""
    root = Path(repo.scm.root_dir)
    _git(root, "read-tree", repo.get_rev(), GIT_INDEX_FILE=str(index))
    _git(root, "checkout-index", "--all", f"--prefix={copy_of(root)}/", GIT_INDEX_FILE=str(index))
    tracked = [root / name for name in _git(root, "ls-files", "-z").split("\0") if name]
    return {root / ".git", *tracked, *(folder for path in tracked for folder in path.parents)}


def _inputs_that_have_changed(repo: Any, copy_of: Callable[[Path], Path]) -> Iterator[Path]:
    """The user's files that DVC versions, and of which the revision had another version."""
    root = _dvc_root(repo)
    for pointer in (path for path in copy_of(root).rglob("?*.dvc") if path.is_file()):
        present = root / pointer.relative_to(copy_of(root))
        if not present.is_file() or present.read_bytes() != pointer.read_bytes():
            yield present.with_suffix("")


def _fetch(repo: Any, path: Path, copy_of: Callable[[Path], Path]) -> None:
    for file in repo.dvcfs.find(_in_dvc(repo, path)):
        target = copy_of(_dvc_root(repo) / file.lstrip("/"))
        target.parent.mkdir(parents=True, exist_ok=True)
        repo.dvcfs.get_file(file, str(target))


@contextmanager
def study_at(revision: str) -> Iterator[Path]:
    """The study's folder as it would be after `git checkout` and `dvc checkout`. The real one is not touched.

    What git does not track, such as a compiled port or a model beside the repository, is linked to where it is now.
    """
    report_at(revision)  # It says so if the revision has no study.
    with TemporaryDirectory() as temporary:

        def copy_of(path: Path) -> Path:
            return Path(temporary, "root", *path.absolute().parts[1:])

        with _dvc_at(revision) as repo:
            left_out = _check_out(repo, copy_of, Path(temporary, "index"))
            for path in (Path(STUDY_FILE), RESULTS, *_inputs_that_have_changed(repo, copy_of)):
                _fetch(repo, path, copy_of)
                # What is there now must never stand in for what the revision had.
                left_out |= {path.absolute(), *path.absolute().rglob("*")}
        copy_of(RESULTS.parent).mkdir(exist_ok=True)
        _link_what_is_absent(Path("/"), copy_of(Path("/")), left_out)
        yield copy_of(Path())
