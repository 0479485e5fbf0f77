"""For a kernel without files on demand: a relative path in an argument is sent, and new files come back.

The CLI runs in a private folder that mirrors the sandbox's paths.
"""

import os
import stat
import time
from contextlib import suppress
from io import FileIO

from sandgate.shim import wire
from sandgate.sidecar.caller import Caller
from sandgate.sidecar.errors import Refused, ShimSilent, TransferFailed
from sandgate.sidecar.files.folders import CallFolders
from sandgate.sidecar.files.transfer import Outgoing, Transfer, check_count
from sandgate.sidecar.rules.paths import TextGuard, possible_paths, refusal, within

MAX_DEPTH = 100
_MAX_CANDIDATES = 10_000
_MAX_DOCUMENT_BYTES = 8 << 20  # of a larger file, only this much is searched for paths

type _Version = tuple[int, ...]  # empty for a folder


class ByArgument:
    def __init__(self, folders: CallFolders, overwrite_flag: str) -> None:
        self.failure: Exception | None = None
        self.note = ""
        self._folders = folders
        self._root = folders.cwd
        self._overwrite_flag = overwrite_flag
        self._overwrite = False
        self._guard = TextGuard(folders.area.settings.credential_folders)
        self._transfer: Transfer | None = None
        self._entries = 0
        self._in_sandbox: dict[str, _Version] = {}
        self._last_seen: dict[str, _Version] = {}
        self._next_scan = 0.0

    def shown_paths(self, cwd: str) -> dict[str, str]:
        return {f"{self._root}/": "/", self._root: "/"} if cwd else {}

    def prepare(self, caller: Caller, operands: list[str], transfer: Transfer | None) -> str:
        """Returns the folder in which to start the CLI."""
        self._guard.check(" ".join(caller.arguments))
        self._transfer, self._overwrite = transfer, self._overwrite_flag in caller.arguments
        cwd = caller.cwd or "/"
        os.makedirs(start := self._mirror(cwd), exist_ok=True)
        candidates = dict.fromkeys(possible_paths(operands))
        area = self._folders.area
        for name in candidates:
            reached = os.path.normpath(os.path.join(start, name))
            if name != "/" and any(
                within(each, [reached]) for each in (area.root, *area.settings.credential_folders)
            ):
                raise refusal()
        if transfer:
            if len(candidates) > _MAX_CANDIDATES:
                raise TransferFailed(f"the arguments could name more than {_MAX_CANDIDATES} files")
            for name in candidates:
                if not name.startswith("/"):
                    self._fetch(transfer, os.path.normpath(os.path.join(cwd, name)))
        self._in_sandbox = self._scan()
        return start

    def check_input(self, data: bytes) -> None:
        try:
            self._guard.check(data.decode("latin-1"))
        except Refused as refused:
            self.failure = refused
            raise

    def before_output(self) -> None:
        """Files come back when the command ends."""

    def tick(self) -> None:
        """For a command that runs without end: sends the files that have stopped changing."""
        if (started := time.monotonic()) >= self._next_scan:
            before, self._last_seen = self._last_seen, self._scan()
            self._next_scan = started + 20 * (time.monotonic() - started)
            self._send({path: now for path, now in self._last_seen.items() if before.get(path) == now}, [])

    def finish(self) -> None:
        now = self._scan()
        self._send(now, [path for path in reversed(self._in_sandbox) if path not in now])

    def _mirror(self, path: str) -> str:
        if path.count("/") > MAX_DEPTH:
            raise TransferFailed(f"cannot copy {path}: it is over {MAX_DEPTH} levels deep")
        return self._root + path.rstrip("/")

    def _fetch(self, transfer: Transfer, path: str) -> None:
        try:
            status = transfer.stat(path)
        except OSError:
            return
        check_count(entries := self._entries + 1)
        self._entries, copy = entries, self._mirror(path)
        try:
            os.makedirs(copy if stat.S_ISDIR(status.mode) else os.path.dirname(copy), exist_ok=True)
            if stat.S_ISDIR(status.mode):
                for entry in bytes(transfer.listdir(path)).split(b"\0"):
                    name = os.fsdecode(entry[1:])
                    if entry[:1] in (b"d", b"f") and "/" not in name and name not in ("", ".", ".."):
                        self._fetch(transfer, os.path.join(path, name))
            elif stat.S_ISREG(status.mode) and not os.path.exists(copy):
                handle, status = transfer.open(path, os.O_RDONLY)
                with FileIO(copy, "x+") as file:
                    transfer.receive(path, handle, status.size, file)
                    for offset in range(0, min(file.tell(), _MAX_DOCUMENT_BYTES), wire.CHUNK):
                        self.check_input(os.pread(file.fileno(), wire.CHUNK, offset))
                transfer.ask("close", handle)
                os.chmod(copy, status.mode & 0o777 | 0o600)
                os.utime(copy, ns=(status.mtime, status.mtime))
        except OSError as error:
            raise TransferFailed(
                f"cannot copy {transfer.short(path)} to the broker: {error.strerror}"
            ) from error

    def _scan(self) -> dict[str, _Version]:
        """Folders and regular files by their paths in the sandbox, parents first. Links are left out."""
        versions: dict[str, _Version] = {}
        for folder, _, names in os.walk(self._root):
            versions[path := folder.removeprefix(self._root)] = ()
            for name in names:
                with suppress(FileNotFoundError):
                    if stat.S_ISREG((status := os.lstat(f"{folder}/{name}")).st_mode):
                        versions[f"{path}/{name}"] = (status.st_ino, status.st_size, status.st_ctime_ns)
        return versions

    def _send(self, versions: dict[str, _Version], gone: list[str]) -> None:
        if not (transfer := self._transfer):
            return
        for path in (*gone, *(path for path, now in versions.items() if self._in_sandbox.get(path) != now)):
            try:
                if transfer.mask.text(path) != path:
                    raise TransferFailed("the name of a file holds a secret")
                if path not in versions:
                    self._remove(transfer, path)
                elif versions[path]:
                    self._send_file(transfer, path)
                else:
                    with suppress(FileExistsError):
                        transfer.ask("mkdir", path, os.stat(self._root + path).st_mode & 0o777)
            except OSError as error:
                self.failure = TransferFailed(f"cannot write {transfer.short(path)}: {error.strerror}")
            except (TransferFailed, ShimSilent) as error:
                self.failure = error
        self._in_sandbox.update(versions)

    def _remove(self, transfer: Transfer, path: str) -> None:
        if self._in_sandbox[path]:
            transfer.ask("unlink", path)
            transfer.sent.add(transfer.short(path))
        else:
            with suppress(OSError):  # it may hold files that the command never saw
                transfer.ask("rmdir", path)

    def _send_file(self, transfer: Transfer, path: str) -> None:
        # The CLI could refuse to overwrite only the files that it was shown.
        flags = os.O_WRONLY | os.O_CREAT | (0 if self._overwrite or path in self._in_sandbox else os.O_EXCL)
        with FileIO(self._root + path) as copy:
            handle, status = transfer.open(path, flags, os.fstat(copy.fileno()).st_mode & 0o777)
            try:
                transfer.send(
                    Outgoing(path, handle, status._replace(mode=os.fstat(copy.fileno()).st_mode), copy)
                )
            finally:
                transfer.ask("close", handle)
