"""Applies what the command wrote and deleted. Nothing changes until all of it has arrived."""

import errno
import os

from sandgate.shim import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable


def _existing_parent(path: str) -> str:
    parent = os.path.dirname(path)
    return parent if os.path.exists(parent) else _existing_parent(parent)


def _attempt(action: "Callable[..., None]", *arguments: object) -> None:
    """For steps whose failure loses no data."""
    try:
        action(*arguments)
    except OSError:
        return


class Delivery:
    def __init__(self, link: wire.Link) -> None:
        self.link = link
        self.umask = os.umask(0)
        os.umask(self.umask)
        self.drafts: dict[str, str] = {}
        self.folders: list[str] = []
        self.removals: list[str] = []

    def handle(self, kind: int, fields: "list[str]") -> None:
        path = os.fsdecode(wire.pack(fields[0]))
        if kind == wire.FILE:
            try:
                self._receive(path, *map(int, fields[1:]))
            except OSError as error:
                if isinstance(error, ConnectionError):
                    raise
                raise OSError(f"cannot write {path}: {error.strerror}; no file was changed") from error
        elif kind == wire.FOLDER:
            self.folders.append(path)
        elif kind == wire.REMOVE:
            self.removals.append(path)
        else:
            self._commit()

    def discard(self) -> None:
        while self.drafts:
            _attempt(os.unlink, self.drafts.popitem()[0])

    def _receive(self, path: str, size: int, mode: int, mtime: int, may_replace: int) -> None:
        if os.path.lexists(path) and not may_replace:
            raise OSError(errno.EEXIST, "it already exists (use --overwrite to replace)")
        if os.path.exists(path) and not os.path.isfile(path) and path not in self.removals:
            with open(path, "wb") as device:  # such as /dev/null, which a rename would destroy
                self._copy_content(device.fileno())
            return
        target = os.path.realpath(path)
        folder = _existing_parent(target)
        if not os.path.isdir(folder) and folder in map(os.path.realpath, self.removals):
            folder = os.path.dirname(folder)
        space = os.statvfs(folder)
        if space.f_blocks and size > space.f_bfree * space.f_frsize:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        draft = os.path.join(folder, f".lark-cli-{os.urandom(8).hex()}")
        self.drafts[draft] = target
        try:
            # A file with no name leaves nothing behind if the shim is killed. Naming it takes /proc.
            os.stat("/proc/self/fd")
            fd, unnamed = os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600), True
        except OSError:
            fd, unnamed = os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600), False
        try:
            self._copy_content(fd)
            os.utime(fd, ns=(mtime, mtime))
            if unnamed:
                os.link(f"/proc/self/fd/{fd}", draft, src_dir_fd=fd)  # src_dir_fd selects linkat
            old = os.stat(target) if os.path.isfile(target) else None
            _attempt(os.fchmod, fd, old.st_mode & 0o777 if old else mode & 0o777 & ~self.umask)
            if old:
                _attempt(os.fchown, fd, old.st_uid, old.st_gid)
        finally:
            os.close(fd)

    def _copy_content(self, fd: int) -> None:
        while True:
            kind, size = self.link.next_frame()
            if kind != wire.DATA:
                raise ConnectionError("the transfer was cut short")
            if not size:
                return
            self.link.copy(size, fd)

    def _commit(self) -> None:
        for path in self.removals:
            if os.path.isdir(path) and not os.path.islink(path):
                _attempt(os.rmdir, path)  # it may hold files that the command never saw
            elif os.path.lexists(path):
                os.unlink(path)
        for path in self.folders:
            os.makedirs(path, exist_ok=True)
        for draft, target in self.drafts.items():
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.replace(draft, target)
        self.drafts, self.folders, self.removals = {}, [], []
