"""Ends a command's process group without costing the user their login."""

import fcntl
import glob
import os
import signal
import time
from contextlib import ExitStack, suppress

GRACE_SECONDS = 5
# The CLI waits 30 s for the lock and as long for the server.
REFRESH_SECONDS = 60


def signal_group(group: int, number: int) -> bool:
    """False if no process is left in it."""
    try:
        os.killpg(group, number)
    except ProcessLookupError:
        return False
    return True


def stop_group(group: int, refresh_locks: str, first: int = signal.SIGTERM) -> None:
    for number in (first, signal.SIGKILL):
        patience = time.monotonic() + REFRESH_SECONDS
        while not _signal_unless_refreshing(group, number, refresh_locks):
            if time.monotonic() > patience or not signal_group(group, 0):
                signal_group(group, number)
                break
            time.sleep(0.02)
        grace = time.monotonic() + (0 if number == signal.SIGKILL else GRACE_SECONDS)
        while time.monotonic() < grace:
            if not signal_group(group, 0):
                return
            time.sleep(0.005)


def _signal_unless_refreshing(group: int, number: int, refresh_locks: str) -> bool:
    """Holds the refresh locks meanwhile, so that no refresh starts between the check and the signal."""
    with ExitStack() as held:
        for path in glob.glob(refresh_locks):
            try:
                with suppress(FileNotFoundError, PermissionError):
                    fcntl.flock(held.enter_context(open(path, "rb")), fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            except OSError:
                continue  # where locks do not work, the CLI does not refresh
        signal_group(group, number)
    return True
