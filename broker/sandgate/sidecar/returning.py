"""Sends back what a command wrote, changed or deleted, with secrets masked."""

import os
import stat
import time

from sandgate.shim import wire
from sandgate.sidecar.callers import ShimCaller
from sandgate.sidecar.masking import Masker
from sandgate.sidecar.staging import check_size
from sandgate.sidecar.vault import Vault
from sandgate.sidecar.workspace import Entry, Workspace

_BLOCK_BYTES = 1 << 19


class Returning:
    def __init__(
        self, caller: ShimCaller, workspace: Workspace, vault: Vault, overwrite: bool, max_file_bytes: int
    ) -> None:
        self._caller = caller
        self._workspace = workspace
        self._vault = vault
        self._overwrite = overwrite
        self._max_file_bytes = max_file_bytes
        self._in_sandbox = workspace.scan()
        self._last_seen = dict(self._in_sandbox)
        self._next_scan = 0.0
        self.changed: dict[str, None] = {}
        self.bytes_copied = 0

    def pending(self) -> bool:
        """Whether a file differs from the sandbox's. Raises if its size is why the command failed."""
        files = [
            pair
            for pair in self._workspace.scan().items() ^ self._in_sandbox.items()
            if not pair[1].is_folder
        ]
        for name, entry in files:
            check_size(self._workspace.sandbox_path(name), entry.size, 0, self._max_file_bytes)
        return bool(files)

    def send_settled(self) -> None:
        """For a streaming command that still runs: sends the files that have stopped changing."""
        started = time.monotonic()
        if started >= self._next_scan:
            before, self._last_seen = self._last_seen, self._workspace.scan()
            self._next_scan = started + 20 * (time.monotonic() - started)
            settled = {name: entry for name, entry in self._last_seen.items() if before.get(name) == entry}
            self._send(settled, [], streaming=True)

    def send_all(self, streaming: bool) -> None:
        now = self._workspace.scan()
        gone = [
            name
            for name, entry in self._in_sandbox.items()
            if name not in now or now[name].is_folder != entry.is_folder
        ]
        self._send(now, gone[::-1], streaming)

    def _send(self, entries: dict[str, Entry], gone: list[str], streaming: bool) -> None:
        written = {name: entry for name, entry in entries.items() if self._in_sandbox.get(name) != entry}
        if not written and not gone:
            return
        outside, total = self._workspace.sandbox_path, 0
        for name, entry in written.items():
            check_size(outside(name), entry.size, total, self._max_file_bytes)
            total += entry.size
        for name in gone:
            self._caller.send(wire.REMOVE, wire.pack(outside(name)))
        masks, paths = self._vault.masks(), self._workspace.translations()
        for name, entry in written.items():
            if entry.is_folder:
                self._caller.send(wire.FOLDER, wire.pack(outside(name)))
            else:
                # A small file may be a report that names other files.
                self._send_file(
                    name, entry, Masker(masks | paths if entry.size < _BLOCK_BYTES else masks), streaming
                )
        self._caller.send(wire.COMMIT)
        self._in_sandbox.update(written)
        files = (name for name, entry in written.items() if not entry.is_folder)
        self.changed.update(dict.fromkeys(map(outside, (*files, *gone))))
        self.bytes_copied += total

    def _send_file(self, name: str, entry: Entry, masker: Masker, streaming: bool) -> None:
        try:
            fd = os.open(os.path.join(self._workspace.cwd, name), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except FileNotFoundError:
            return
        try:
            # The CLI could refuse to overwrite only the files that it was shown.
            may_replace = int(self._overwrite or name in self._in_sandbox)
            mode, target = stat.S_IMODE(os.fstat(fd).st_mode), self._workspace.sandbox_path(name)
            self._caller.send(wire.FILE, wire.pack(target, entry.size, mode, entry.mtime, may_replace))
            # A streaming command may still be writing, and being cancelled is its usual end.
            if not streaming:
                os.lseek(fd, self._send_clean_blocks(fd, entry.size, masker), os.SEEK_SET)
            while chunk := os.read(fd, wire.CHUNK):
                if not streaming:
                    self._caller.raise_if_cancelled()
                if data := masker.feed(chunk):
                    self._caller.send(wire.DATA, data)
            if data := masker.finish():
                self._caller.send(wire.DATA, data)
            self._caller.send(wire.DATA)
        finally:
            os.close(fd)

    def _send_clean_blocks(self, fd: int, size: int, masker: Masker) -> int:
        """Sends blocks straight from the file, up to the first that needs masking. Returns how far it got."""
        offset, window = 0, _BLOCK_BYTES + masker.longest_pattern()
        while offset + _BLOCK_BYTES <= size and masker.is_clean(os.pread(fd, window, offset)):
            self._caller.raise_if_cancelled()
            self._caller.send_from(fd, offset, _BLOCK_BYTES)
            offset += _BLOCK_BYTES
        return offset
