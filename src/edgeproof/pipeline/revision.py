"""A git revision of the study in this folder: its report, or the whole study laid out in a temporary folder."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from edgeproof.config.load import PARAMS
from edgeproof.errors import EdgeproofError
from edgeproof.pipeline.rules import RESULTS
from edgeproof.results.study import StudyResult
from edgeproof.system.files import MIB, read_text
from edgeproof.verdicts.loading import STUDY_FILE, parse_study

# An untracked file or folder within both limits is copied. A larger one is linked.
MOST_COPIED_FILES, MOST_COPIED_BYTES = 2000, 32 * MIB


@contextmanager
def _dvc_at(revision: str) -> Iterator[Any]:
    from dvc.exceptions import DvcException
    from dvc.repo import Repo
    from dvc.scm import SCMError

    try:
        with Repo.open(None, rev=revision, uninitialized=True, subrepos=True) as repo:
            yield repo
    except (DvcException, SCMError, OSError, json.JSONDecodeError, subprocess.CalledProcessError) as error:
        raise EdgeproofError(
            f"'{revision}' is neither a path nor a git revision whose {STUDY_FILE} DVC can read ({error}). "
            "A revision needs a committed dvc.lock, and its data in the cache or a remote."
        ) from None


def _root(repo: Any) -> Path:
    return Path(repo.scm.root_dir)


def _in_dvc(repo: Any, path: Path | str) -> str:
    return "/" + Path(path).absolute().relative_to(_root(repo)).as_posix()


def report_at(revision: str) -> StudyResult:
    with _dvc_at(revision) as repo:
        return parse_study(json.loads(repo.dvcfs.read_bytes(_in_dvc(repo, STUDY_FILE))), revision)


def _git(root: Path, *arguments: str, **environment: str) -> str:
    done = subprocess.run(
        ["git", *arguments], cwd=root, env=os.environ | environment, check=True, capture_output=True
    )
    return os.fsdecode(done.stdout)


def _is_small(path: Path) -> bool:
    files = list(islice(path.rglob("*"), MOST_COPIED_FILES + 1)) if path.is_dir() else [path]
    return (
        len(files) <= MOST_COPIED_FILES and sum(file.lstat().st_size for file in files) <= MOST_COPIED_BYTES
    )


def _add_what_is_absent(real: Path, copy: Path, left_out: Collection[Path], root: Path) -> None:
    """Small things in the repository at `root` are copied. Through a link, a launcher would find today's sources."""
    with suppress(PermissionError):
        for entry in real.iterdir():
            twin = copy / entry.name
            if twin.is_dir() and not twin.is_symlink():
                if entry.is_dir():
                    _add_what_is_absent(entry, twin, left_out, root)
            elif os.path.lexists(twin) or entry in left_out:
                continue
            elif not entry.is_relative_to(root) or not _is_small(entry):
                twin.symlink_to(entry)
            elif entry.is_dir() and not entry.is_symlink():
                shutil.copytree(entry, twin, symlinks=True)
            elif entry.is_file() or entry.is_symlink():
                shutil.copy2(entry, twin, follow_symlinks=False)


def _require_own_files(repo: Any, params: Path, revision: str) -> None:
    """An absolute path into the repository leads out of the copy, to whatever is checked out."""
    root = _root(repo)
    is_absolute = params.is_file() and f"{root}/" in read_text(params)
    if is_absolute and _git(root, "diff", "--name-only", repo.get_rev()):
        raise EdgeproofError(
            f"'{revision}' cannot be judged: its {PARAMS} has an absolute path into this repository, whose files are "
            "not those of that revision now. Check it out, or write the path relative to the study."
        )


def _check_out(repo: Any, copy_of: Callable[[Path], Path], index: Path) -> set[Path]:
    """Write the revision's files from git. Returns the files and folders that git tracks now."""
    root = _root(repo)
    _git(root, "read-tree", repo.get_rev(), GIT_INDEX_FILE=str(index))
    _git(root, "checkout-index", "--all", f"--prefix={copy_of(root)}/", GIT_INDEX_FILE=str(index))
    tracked = [root / name for name in _git(root, "ls-files", "-z").split("\0") if name]
    return {root / ".git", *tracked, *(folder for path in tracked for folder in path.parents)}


def _inputs_that_have_changed(repo: Any, copy_of: Callable[[Path], Path]) -> Iterator[Path]:
    """The user's files that DVC versions, and of which the revision had another version."""
    root = _root(repo)
    for pointer in (path for path in copy_of(root).rglob("?*.dvc") if path.is_file()):
        present = root / pointer.relative_to(copy_of(root))
        if not present.is_file() or present.read_bytes() != pointer.read_bytes():
            yield present.with_suffix("")


def _fetch(repo: Any, path: Path, copy_of: Callable[[Path], Path]) -> None:
    for file in repo.dvcfs.find(_in_dvc(repo, path)):
        target = copy_of(_root(repo) / file.lstrip("/"))
        target.parent.mkdir(parents=True, exist_ok=True)
        repo.dvcfs.get_file(file, str(target))


@contextmanager
def study_at(revision: str) -> Iterator[Path]:
    """The study's folder as it would be after `git checkout` and `dvc checkout`. The real one is not touched.

    What git does not track, such as a compiled port or a model beside the repository, is taken as it is now.
    """
    report_at(revision)  # It says so if the revision has no study.
    with TemporaryDirectory() as temporary:

        def copy_of(path: Path) -> Path:
            return Path(temporary, "root", *path.absolute().parts[1:])

        with _dvc_at(revision) as repo:
            root, left_out = _root(repo), _check_out(repo, copy_of, Path(temporary, "index"))
            _require_own_files(repo, copy_of(PARAMS), revision)
            for path in (Path(STUDY_FILE), RESULTS, *_inputs_that_have_changed(repo, copy_of)):
                _fetch(repo, path, copy_of)
                # What is there now must never stand in for what the revision had.
                left_out |= {path.absolute(), *path.absolute().rglob("*")}
        copy_of(RESULTS.parent).mkdir(exist_ok=True)
        _add_what_is_absent(Path("/"), copy_of(Path("/")), left_out, root)
        yield copy_of(Path())
