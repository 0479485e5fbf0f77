"""The copies that the CLI gets in place of the sandbox's files.

Each file that it names has one, made at that moment and named by a number, so no path or link of the
sandbox is ever resolved here. A copy has the file's type, mode, size and time, and content only once opened.
"""

import errno
import fcntl
import os
import stat
import struct
from contextlib import ExitStack, suppress
from io import FileIO

from sandgate.sidecar.files.transfer import Outgoing, Status, Transfer, check_count
from sandgate.sidecar.redact.output import MaskedOutput

_OFD_GETLK, _OFD_SETLK = 36, 37
# A lock far past any content, held through the CLI's descriptor: it goes when the CLI closes the file.
_MARK = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 1 << 62, 1, 0)
_MAX_RESENT_BYTES = 1 << 20


def _version(file: Outgoing) -> tuple[int, ...]:
    status = os.fstat(file.copy.fileno())
    return status.st_size, status.st_mtime_ns, status.st_mode


def _is_closed(file: Outgoing) -> bool:
    return bool(struct.unpack_from("h", fcntl.fcntl(file.copy, _OFD_GETLK, _MARK))[0] == fcntl.F_UNLCK)


def _dress(copy: str | int, status: Status) -> None:
    os.chmod(copy, stat.S_IMODE(status.mode))
    os.utime(copy, ns=(status.mtime, status.mtime))


def _open_whatever_its_mode(copy: str, flags: int) -> int:
    mode = os.stat(copy).st_mode
    os.chmod(copy, 0o700)
    try:
        return os.open(copy, flags)
    finally:
        os.chmod(copy, stat.S_IMODE(mode))


class Copies:
    def __init__(self, transfer: Transfer, folder: str) -> None:
        self.transfer = transfer
        self._folder = folder
        self._made = 0
        self._known: dict[str, tuple[Status, str]] = {}  # by identity
        self._filled: set[str] = set()
        self.folders: dict[str, str] = {}  # the sandbox's path for each copy of a folder that was opened
        self.outgoing: dict[str, tuple[Outgoing, tuple[int, ...]]] = {}  # with the version last sent

    def describe(self, status: Status) -> str:
        """The copy whose `stat` is that of the sandbox's file."""
        for copy, (file, _) in self.outgoing.items():
            if file.status.identity == status.identity:
                return copy
        known, copy = self._known.get(status.identity, (None, ""))
        if known == status:
            return copy
        if known and stat.S_ISDIR(known.mode) and stat.S_ISDIR(status.mode):
            _dress(copy, status)
        else:
            check_count(len(self._known) + 1)
            if copy and copy not in self.folders:
                with suppress(IsADirectoryError):
                    os.unlink(copy)
            copy = self._make(status)
        self._known[status.identity] = (status, copy)
        return copy

    def open(self, path: str, flags: int, mode: int) -> int:
        """A descriptor for the CLI. The shim's own `open` decides whether there is one."""
        handle, status = self.transfer.open(path, flags, mode)
        with ExitStack() as undo:
            undo.callback(self.transfer.ask, "close", handle)
            if flags & os.O_PATH or flags & os.O_ACCMODE == os.O_RDONLY:
                return self._open_to_read(path, flags, handle, status)
            fd = self._open_to_write(path, flags, handle, status)
            undo.pop_all()
            return fd

    def send_closed(self) -> None:
        for copy, (file, _) in list(self.outgoing.items()):
            if _is_closed(file):
                self._finish(copy)

    def send_progress(self) -> None:
        """For a command that runs without end, and keeps a file open."""
        self.send_closed()
        for copy, (file, sent) in self.outgoing.items():
            if (now := _version(file)) != sent and (file.appended or now[0] <= _MAX_RESENT_BYTES):
                self.transfer.send(file, last=False)
                self.outgoing[copy] = (file, now)

    def send_all(self) -> None:
        for copy in list(self.outgoing):
            self._finish(copy)

    def close(self) -> None:
        while self.outgoing:
            self.outgoing.popitem()[1][0].copy.close()

    def _finish(self, copy: str) -> None:
        file, sent = self.outgoing.pop(copy)
        self._filled.discard(self._known.get(file.status.identity, (None, ""))[1])
        with file.copy:
            os.unlink(copy)
            if file.appended or _version(file) != sent or not file.status.size:
                self.transfer.send(file)
        self.transfer.ask("close", file.handle)

    def _new_name(self) -> str:
        if not self._made:
            os.mkdir(self._folder, 0o700)
        self._made += 1
        return f"{self._folder}/{self._made}"

    def _make(self, status: Status) -> str:
        copy = self._new_name()
        if stat.S_ISLNK(status.mode):
            os.symlink("?" * min(max(status.size, 1), 255), copy)
            return copy
        if stat.S_ISDIR(status.mode):
            os.mkdir(copy)
        elif stat.S_ISREG(status.mode):
            with FileIO(copy, "x") as file:
                file.truncate(status.size)
        else:
            os.mkfifo(copy)  # the only special file that needs no privilege
        _dress(copy, status)
        return copy

    def _open_to_read(self, path: str, flags: int, handle: int, status: Status) -> int:
        if stat.S_ISDIR(status.mode):
            self.folders[copy := self.describe(status)] = path
            return _open_whatever_its_mode(copy, os.O_RDONLY)
        if flags & os.O_PATH:
            raise OSError(errno.EOPNOTSUPP, "")
        regular = stat.S_ISREG(status.mode)
        copy = (
            self.describe(status)
            if regular
            else self._make(status._replace(mode=stat.S_IFREG | 0o600, size=0))
        )
        if copy not in self._filled and copy not in self.outgoing:
            with FileIO(_open_whatever_its_mode(copy, os.O_WRONLY), "w") as file:
                self.transfer.receive(path, handle, status.size, file)
                file.truncate()
            _dress(copy, status)
            self._filled.add(copy)
        return _open_whatever_its_mode(copy, os.O_RDONLY)

    def _open_to_write(self, path: str, flags: int, handle: int, status: Status) -> int:
        regular, copy = stat.S_ISREG(status.mode), self._new_name()
        with ExitStack() as undo:
            file = Outgoing(path, handle, status, undo.enter_context(FileIO(copy, "x+")))
            if flags & os.O_APPEND or not regular:
                file.appended, file.offset = MaskedOutput(self.transfer.mask.current()), status.size
            if file.appended and (flags & os.O_ACCMODE == os.O_WRONLY or not regular):
                file.copy.truncate(status.size)
            elif status.size:
                reader, _ = self.transfer.open(path, os.O_RDONLY)
                self.transfer.receive(path, reader, status.size, file.copy)
                self.transfer.ask("close", reader)
            fd = os.open(copy, flags & (os.O_ACCMODE | os.O_APPEND))
            fcntl.fcntl(fd, _OFD_SETLK, _MARK)
            _dress(fd, status)
            self.outgoing[copy] = (file, _version(file))
            undo.pop_all()
        return fd
