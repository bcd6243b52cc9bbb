"""The locks on a target are shared by all users of a machine."""

import os
import stat

import pytest

from edgeproof.system.locks import target_lock


@pytest.fixture
def lock(tmp_path, monkeypatch):
    """The file that a user with `umask 077` leaves."""
    monkeypatch.setenv("EDGEPROOF_LOCKS", str(tmp_path))
    umask = os.umask(0o077)
    try:
        with target_lock("phone", timing=True):
            return next(tmp_path.iterdir())
    finally:
        os.umask(umask)


def test_every_user_may_read_a_lock_whatever_the_umask(lock):
    assert lock.stat().st_mode & stat.S_IROTH


def test_a_private_lock_from_an_earlier_release_is_opened_up(lock):
    lock.chmod(0o600)
    with target_lock("phone", timing=False):
        assert lock.stat().st_mode & stat.S_IROTH


def test_a_link_in_a_locks_place_opens_up_no_other_file(lock, tmp_path):
    (private := tmp_path / "private").touch(0o600)
    lock.unlink()
    lock.symlink_to(private)
    with pytest.raises(OSError), target_lock("phone", timing=False):
        pass
    assert stat.S_IMODE(private.stat().st_mode) == 0o600
