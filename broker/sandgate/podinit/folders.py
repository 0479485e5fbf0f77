"""Makes the folders that the pod mounts, as the Gateway would have."""

import os
from pathlib import Path

from sandgate.podinit.endpoint import InitError


def become(uid: int, gid: int) -> None:
    """For good: nothing after this step needs the rights that locking the network did."""
    if (os.getuid(), os.getgid()) != (uid, gid):
        os.setgroups([])
        os.setgid(gid)
        os.setuid(uid)


def make(storage: Path, modes: dict[str, int]) -> None:
    os.umask(0o022)
    for name, mode in modes.items():
        folder = storage / name
        try:
            folder.mkdir(mode, parents=True)
            folder.chmod(mode)
        except FileExistsError:
            pass
        except OSError as error:
            # The kubelet can make one that is only read, and one that is hidden from this user may exist.
            if mode & 0o002 and is_absent(folder):
                cure = "storage.uid must be the user that owns DeerFlow's folder"
                raise InitError(
                    f"cannot make {name} as uid {os.getuid()}: {error.strerror}; {cure}"
                ) from None


def is_absent(folder: Path) -> bool:
    try:
        folder.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
