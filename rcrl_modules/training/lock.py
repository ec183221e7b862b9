"""Holds a run folder against other processes, and lets go of it if this one dies."""

import errno
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import filelock

from rcrl_modules.checks import SettingError

LEASE_SECONDS = 60.0
NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def hold(folder: Path) -> Iterator[Callable[[], None]]:
    """Yields a check that raises if another process has taken the folder since."""
    lost: list[object] = []
    lock: AbstractContextManager[object]

    def check() -> None:
        if lost:
            raise SettingError(f"another process took {folder} while this one was suspended")

    try:
        try:
            lock = filelock.FileLock(folder / ".lock", fallback_to_soft=False).acquire(timeout=0)
        except OSError as error:
            if error.errno not in NO_FLOCK:
                raise
            # As on some Lustre mounts. No other node can tell that a holder has died, so the
            # holder keeps renewing a lease, and a newcomer waits to see whether it does.
            lock = filelock.SoftFileLease(
                folder / ".lease", lease_duration=LEASE_SECONDS, on_compromise=lost.append
            ).acquire(timeout=1.5 * LEASE_SECONDS)
    except filelock.Timeout:
        raise SettingError(f"another process is running in {folder}") from None
    with lock:
        yield check
