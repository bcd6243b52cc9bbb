"""Locks that the kernel drops when their holder dies, so none can be left stuck."""

import fcntl
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from edgeproof.system.files import content_key

THIS_MACHINE = "local"


def try_lock(path: Path, shared: bool = False) -> tuple[int, bool]:
    """The lock file's descriptor, and whether the lock was free and is now held."""
    # Linux refuses O_CREAT on another user's file in /tmp, and the lock is meant to be shared.
    descriptor = os.open(path, os.O_RDONLY | (0 if path.exists() else os.O_CREAT), 0o666)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return descriptor, False
    return descriptor, True


@contextmanager
def locked(path: Path, waiting_for: str, shared: bool = False) -> Iterator[None]:
    descriptor, held = try_lock(path, shared)
    try:
        if not held:
            print(f"Waiting for {waiting_for}.", file=sys.stderr)
            fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def target_lock(target: str, timing: bool) -> AbstractContextManager[None]:
    """Host-wide: a timing has its target to itself, and other work shares it."""
    folder = Path("/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir())
    path = folder / f"edgeproof-{content_key(target)}.lock"
    return locked(path, f"other edgeproof work on target '{target}' to finish", shared=not timing)
