"""Does the command's file operations in the sandbox, with the caller's own rights."""

import _stat
import errno
import posix

from sandgate.shim import wire

FRAME_BYTES = 1 << 22


def _describe(status: "posix.stat_result") -> "tuple[int, ...]":
    return status.st_mode, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


class Files:
    """Each method that has no underscore can be asked for. It gets bytes, and returns fields or None."""

    def __init__(self, link: wire.Link) -> None:
        self._link = link
        self._target = -1
        self._write_error: OSError | None = None

    def handle(self, kind: int, size: int) -> None:
        if kind == wire.DATA:
            for chunk in self._link.chunks(size):
                try:
                    if not self._write_error:
                        wire.write_all(self._target, chunk)
                except OSError as error:
                    self._write_error = error
            return
        name, *arguments = self._link.read(size).split(b"\0")
        try:
            answer = (0, *(getattr(self, name.decode())(*arguments) or ()))
        except OSError as error:
            answer = (error.errno or errno.EIO,)
        self._link.send(wire.ANSWER, wire.pack(*answer))

    def stat(self, path: bytes, follow: bytes) -> "tuple[int, ...]":
        return _describe(posix.stat(path, follow_symlinks=bool(int(follow))))

    def access(self, path: bytes, mode: bytes) -> None:
        posix.stat(path)
        if not posix.access(path, int(mode)):
            raise OSError(errno.EACCES, "")

    def readlink(self, path: bytes) -> "list[str]":
        return wire.unpack(posix.readlink(path))

    def listdir(self, path: bytes) -> None:
        """Sends each entry as the letter of its type, its name and a NUL."""
        entries = []
        for entry in posix.scandir(path):
            kind = (
                b"l" if entry.is_symlink() else b"d" if entry.is_dir() else b"f" if entry.is_file() else b"?"
            )
            entries.append(kind + entry.name + b"\0")
        self._link.send(wire.DATA, b"".join(entries))

    def open(self, path: bytes, flags: bytes, mode: bytes) -> "tuple[int, ...]":
        fd = posix.open(path, int(flags), int(mode))
        return (fd, *_describe(posix.fstat(fd)))

    def read(self, handle: bytes, limit: bytes) -> None:
        """Sends the content, or a little more than `limit` bytes of it."""
        fd, room = int(handle), int(limit)
        status = posix.fstat(fd)
        # Sizes in /proc and /sys mean nothing, and pipes have none: small files are read to their end.
        if _stat.S_ISREG(status.st_mode) and wire.CHUNK < status.st_size <= room:
            for offset in range(0, status.st_size, FRAME_BYTES):
                self._link.send_from(fd, offset, min(status.st_size - offset, FRAME_BYTES))
            room -= posix.lseek(fd, status.st_size, 0)
        while room >= 0 and (chunk := posix.read(fd, wire.CHUNK)):
            self._link.send(wire.DATA, chunk)
            room -= len(chunk)

    def begin_writing(self, handle: bytes, from_start: bytes) -> None:
        """The DATA frames that follow go to this file."""
        self._target, self._write_error = int(handle), None
        if int(from_start) and posix.fstat(self._target).st_size:
            posix.ftruncate(self._target, posix.lseek(self._target, 0, 0))

    def end_writing(self, mode: bytes, mtime: bytes) -> None:
        if self._write_error:
            raise self._write_error
        try:
            if mode:
                posix.fchmod(self._target, int(mode))
            if mtime:
                posix.utime(self._target, ns=(int(mtime), int(mtime)))
        except PermissionError:
            return  # the file is another user's, and the content is what matters

    def close(self, handle: bytes) -> None:
        posix.close(int(handle))

    def mkdir(self, path: bytes, mode: bytes) -> None:
        posix.mkdir(path, int(mode))

    def chmod(self, path: bytes, mode: bytes) -> None:
        posix.chmod(path, int(mode))

    def truncate(self, path: bytes, size: bytes) -> None:
        posix.truncate(path, int(size))

    def utime(self, path: bytes, atime: bytes, mtime: bytes) -> None:
        posix.utime(path, ns=(int(atime), int(mtime)))

    rmdir, unlink, rename, link, symlink = posix.rmdir, posix.unlink, posix.rename, posix.link, posix.symlink
