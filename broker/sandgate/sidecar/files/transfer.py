"""Moves content between the sandbox's files and our copies, within the limits, masked on the way out."""

import errno
import os
import stat
from io import FileIO
from typing import NamedTuple

from sandgate.shim import wire
from sandgate.sidecar.caller import ShimCaller
from sandgate.sidecar.errors import ShimSilent, TransferFailed
from sandgate.sidecar.redact.output import CallMask, MaskedOutput

MAX_FILES = 100_000
MAX_LISTING_BYTES = 16 << 20
FILES_PER_CALL = 2  # a call moves at most this many times the largest file, each way
AUDITED_NAMES = 50
_BLOCK_BYTES = 1 << 19


class Status(NamedTuple):
    """Of a file in the sandbox."""

    mode: int
    device: int
    inode: int
    size: int
    mtime: int

    @property
    def identity(self) -> str:
        return f"{self.device}-{self.inode}"


class Tally:
    """What passed one way, for the limits and the audit."""

    def __init__(self) -> None:
        self.names: list[str] = []  # the first, and the latest, which may yet be renamed
        self.count = self.bytes = 0

    def add(self, name: str) -> None:
        if name not in self.names:
            self.count += 1
            self.names.append(name)
            if len(self.names) > 2 * AUDITED_NAMES:
                del self.names[AUDITED_NAMES]

    def forget(self, name: str) -> None:
        if name in self.names:
            self.names.remove(name)
            self.count -= 1


class Outgoing:
    """A file that the shim holds open for writing, and our copy, which the CLI writes."""

    def __init__(self, name: str, handle: int, status: Status, copy: FileIO) -> None:
        self.name, self.handle, self.status, self.copy = name, handle, status, copy
        self.appended: MaskedOutput | None = None  # for a file that can only grow
        self.offset = 0  # up to which such a file was sent


class Transfer:
    def __init__(self, caller: ShimCaller, mask: CallMask, max_file_bytes: int) -> None:
        self.ask = caller.ask
        self.mask = mask
        self.received, self.sent = Tally(), Tally()
        self._caller = caller
        self._max_file_bytes = max_file_bytes

    def stat(self, path: str, follow: bool = True) -> Status:
        return Status(*map(int, self.ask("stat", path, int(follow))))

    def open(self, path: str, flags: int, mode: int = 0) -> tuple[int, Status]:
        handle, *status = map(int, self.ask("open", path, flags, mode))
        return handle, Status(*status)

    def listdir(self, path: str) -> bytearray:
        """Entries as shim.files.Files.listdir sends them."""
        listing = bytearray()

        def store(chunk: memoryview) -> None:
            if len(listing) <= MAX_LISTING_BYTES:
                listing.extend(chunk)

        self.ask("listdir", path, sink=store)
        if len(listing) > MAX_LISTING_BYTES:
            raise TransferFailed(
                f"the names in {self.short(path)} are over the limit of {MAX_LISTING_BYTES} bytes"
            )
        return listing

    def short(self, path: str) -> str:
        return os.path.normpath(path).removeprefix(self._caller.cwd.rstrip("/") + "/")

    def receive(self, path: str, handle: int, size: int, copy: FileIO) -> None:
        name, before, errors = self.short(path), self.received.bytes, list[OSError]()

        def store(chunk: memoryview) -> None:
            self.received.bytes += len(chunk)
            try:
                if not errors and self.received.bytes - before <= self._max_file_bytes:
                    wire.write_all(copy.fileno(), chunk)
            except OSError as error:
                errors.append(error)

        self._check_size(name, size, before)
        space = os.fstatvfs(copy.fileno())
        if size > space.f_bavail * space.f_frsize:
            errors.append(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
        else:
            self.ask("read", handle, self._max_file_bytes, sink=store)
        self._check_size(name, self.received.bytes - before, before)
        if errors:
            raise TransferFailed(f"cannot copy {name} to the broker: {errors[0].strerror}")
        self.received.add(name)

    def send(self, file: Outgoing, last: bool = True) -> None:
        """Brings the sandbox's file up to date with the copy."""
        now, name, regular = (
            os.fstat(file.copy.fileno()),
            self.short(file.name),
            stat.S_ISREG(file.status.mode),
        )
        self._check_size(name, now.st_size - file.offset, self.sent.bytes)
        output = file.appended or MaskedOutput(self.mask.current())
        output.mask = self.mask.current()
        mode = stat.S_IMODE(now.st_mode)
        try:
            self.ask("begin_writing", file.handle, int(not file.appended))
            self._send_content(file, now.st_size, output, last)
            changed_mode = regular and mode != stat.S_IMODE(file.status.mode)
            self.ask("end_writing", mode if changed_mode else "", now.st_mtime_ns if regular else "")
        except OSError as error:
            raise TransferFailed(f"cannot write {name}: {error.strerror}") from error
        if last or file.appended:
            self.sent.bytes += now.st_size - file.offset
        if file.appended:
            file.offset = now.st_size
        self.sent.add(name)

    def _send_content(self, file: Outgoing, end: int, output: MaskedOutput, last: bool) -> None:
        link, mask, fd, offset = self._caller.link, output.mask, file.copy.fileno(), file.offset
        try:
            # Straight from the file, up to the first block that needs masking.
            while not file.appended and offset + _BLOCK_BYTES <= end:
                if mask.apply(block := os.pread(fd, _BLOCK_BYTES + mask.longest, offset)) is not block:
                    break
                link.send_from(fd, offset, _BLOCK_BYTES)
                offset += _BLOCK_BYTES
            for start in range(offset, end, _BLOCK_BYTES):
                link.send(wire.DATA, output.feed(os.pread(fd, min(_BLOCK_BYTES, end - start), start)))
            link.send(wire.DATA, output.finish() if last else output.pause())
        except ConnectionError as error:
            raise ShimSilent from error

    def _check_size(self, name: str, size: int, earlier: int) -> None:
        limit = self._max_file_bytes
        if size > limit:
            raise TransferFailed(f"{name} is over the limit of {limit} bytes for one file")
        if earlier + size > FILES_PER_CALL * limit:
            raise TransferFailed(
                f"the files are over the limit of {FILES_PER_CALL * limit} bytes for one call"
            )


def check_count(files: int) -> None:
    if files > MAX_FILES:
        raise TransferFailed(f"the command touches more than {MAX_FILES} files and folders")
