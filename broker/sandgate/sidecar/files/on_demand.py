"""Files on demand: each time the CLI names a path, decides whose it is, and has the shim do the sandbox's.

The CLI's programs, the system's settings and the credentials are always the sidecar's, so the sandbox
cannot slip it a library or a certificate. Every other path is the sandbox's, and never opened here.
"""

import ctypes
import errno
import os
import struct
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property

from sandgate.sidecar.caller import Caller
from sandgate.sidecar.errors import Refused, ShimSilent, TransferFailed
from sandgate.sidecar.files import seccomp
from sandgate.sidecar.files.copies import Copies
from sandgate.sidecar.files.folders import CallFolders
from sandgate.sidecar.files.seccomp import AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW, Answer, PausedCall
from sandgate.sidecar.files.transfer import Transfer
from sandgate.sidecar.rules.paths import possible_paths, refusal, within

_ENTRY_TYPES = {ord("d"): 4, ord("f"): 8, ord("l"): 10}
_UTIME_NOW, _UTIME_OMIT = (1 << 30) - 1, (1 << 30) - 2

_OUTPUT_WAITS_SECONDS = 0.5  # not for ever: a call may be waiting at a named pipe


class _Own(Exception):
    """The path is the sidecar's."""

    def __init__(self, path: str = "") -> None:
        self.path = path


def _int(register: int) -> int:
    return ctypes.c_int(register).value


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class OnDemand:
    def __init__(self, folders: CallFolders) -> None:
        self.failure: Exception | None = None
        self.note = ""
        self._folders = folders
        area = folders.area
        self._links = (folders.config, folders.data)
        self._system = tuple(f"{path}/" for path in (*area.programs, *area.readable, "/sys"))
        self._own = (*self._system, *(f"{path}/" for path in (*self._links, folders.private, "/dev/null")))
        self._arguments: list[str] = []
        self._cwd = self._disguise = ""
        self._copies: Copies | None = None
        self._listings: dict[tuple[str, int], bytearray] = {}
        # Taken only for the sandbox's paths: a shim that stalls must not hold up a token refresh.
        self._busy = threading.RLock()
        self._held = ExitStack()

    def prepare(self, caller: Caller, operands: list[str], transfer: Transfer | None) -> str:
        """Returns the folder in which to start the CLI."""
        self._arguments, self._cwd = operands, caller.cwd
        self._copies = Copies(transfer, self._folders.copies) if transfer else None
        return self._folders.cwd

    def shown_paths(self, cwd: str) -> dict[str, str]:
        """From a working directory such as /usr/src or /, its paths would pass for the sidecar's."""
        if cwd != "/" and not f"{cwd}/".startswith((*self._own, "/proc/")):
            return {}
        self._disguise = f"/sandbox-{os.urandom(12).hex()}"
        return {f"{self._disguise}/": "/", self._disguise: "/"}

    def check_input(self, data: bytes) -> None:
        """Whatever the input names, the CLI's own calls show it."""

    def before_output(self) -> None:
        """So that a file is there when its name is printed."""
        self._send(Copies.send_closed, _OUTPUT_WAITS_SECONDS)

    def tick(self) -> None:
        self._send(Copies.send_progress, 0)

    def finish(self) -> None:
        with self._busy:
            self._send(Copies.send_all, -1)
            if self._copies:
                self._copies.close()
            self._copies = None

    def serve(self, listener: int) -> None:
        """Lasts as long as the CLI or a daemon that it started."""
        taken_back: dict[int, tuple[object, Answer]] = {}
        try:
            for call in seccomp.paused_calls(listener):
                # A call that a signal took back is made again, and a file must not be renamed twice.
                request = (call.name, call.arguments[:4])
                earlier, answer = taken_back.pop(call.thread, (None, None))
                with self._held:  # until our descriptor is closed, the CLI's file looks open
                    if answer is None or earlier != request:
                        if answer and answer.fd >= 0:
                            os.close(answer.fd)
                        answer = self._answer(call)
                    if not call.answer(answer) and answer:
                        taken_back[call.thread] = (request, answer)
                    elif answer and answer.fd >= 0:
                        os.close(answer.fd)
        finally:
            for fd in (listener, *(answer.fd for _, answer in taken_back.values())):
                if fd >= 0:
                    os.close(fd)

    def _send(self, action: Callable[[Copies], None], patience: float) -> None:
        if self._copies and self._copies.outgoing and self._busy.acquire(timeout=patience):
            try:
                if self._copies:
                    action(self._copies)
            except (TransferFailed, ShimSilent, OSError, ValueError) as error:
                self.failure = self.failure or error
            finally:
                self._busy.release()

    def _answer(self, call: PausedCall) -> Answer | None:
        try:
            try:
                return getattr(self, f"_{call.name}")(call, *call.arguments) or Answer()
            except _Own as own:
                return self._answer_own(call, own.path)
        except OSError as error:
            return Answer(-(error.errno or errno.EIO))
        except (Refused, TransferFailed, ShimSilent) as error:
            self.failure = self.failure or error
            return Answer(-errno.EACCES if isinstance(error, Refused) else -errno.EIO)
        except (
            ValueError,
            TypeError,
            OverflowError,
            IndexError,
        ):  # from an answer that our shim would not give
            self.failure = self.failure or ShimSilent()
            return Answer(-errno.EIO)

    def _answer_own(self, call: PausedCall, path: str) -> Answer | None:
        if path in self._links or os.path.dirname(path) == self._folders.config:
            # The CLI resolves links, and must not learn where these lead.
            if call.name == "newfstatat":
                return Answer(0, call.arguments[2], seccomp.raw_stat(path, 0))
            if call.name == "readlinkat":
                raise _error(errno.EINVAL)
        elif call.name == "openat" and f"{path}/".startswith(self._system):
            if path in self._named:
                self.note = (
                    f"{path} is a system path, which the broker cannot read from the sandbox; copy it first"
                )
                raise _error(errno.EACCES)
            if os.path.islink(path) and os.path.realpath(path).startswith("/proc/"):
                raise _error(errno.EACCES)
        return None

    @cached_property
    def _named(self) -> set[str]:
        paths = possible_paths(argument for argument in self._arguments if "/" in argument)
        return {os.path.normpath(path) for path in paths if path.startswith("/")}

    def _locate(self, call: PausedCall, folder_fd: int, address: int, looking: bool = False) -> str:
        """The path for the shim. Raises _Own for one of the sidecar's."""
        path = call.text(address)
        if not path:
            raise _error(errno.ENOENT)
        if path.startswith("/"):
            self._claim(path, looking)
            if self._disguise and within(path, [self._disguise]):
                path = path.removeprefix(self._disguise) or "/"
        elif (start := call.opened(_int(folder_fd))) == self._folders.cwd and self._copies:
            pass  # the shim's working directory
        elif self._copies and start in self._copies.folders:
            path = os.path.join(self._copies.folders[start], path)
        else:
            raise _error(errno.EACCES) if ".." in path.split("/") else _Own()
        return self._for_sandbox(path)

    def _claim(self, path: str, looking: bool) -> None:
        plain = os.path.normpath("/" + path.lstrip("/"))
        if f"{plain}/".startswith(self._own) and f"{path}/".startswith(self._own):
            raise _Own(plain)
        # Were a folder on the way to the credentials the sandbox's, it could be a link to somewhere else.
        if looking and (path == "/proc/self/exe" or within(self._folders.area.root, [path])):
            raise _Own
        if within(plain, ("/proc", self._folders.area.root)):
            raise _error(errno.EACCES)

    def _for_sandbox(self, path: str) -> str:
        if within(
            os.path.normpath(os.path.join(self._cwd, path)), self._folders.area.settings.credential_folders
        ):
            raise refusal()
        if self._files.transfer.mask.text(path) != path:
            raise _error(errno.EACCES)
        self.before_output()
        return path

    @property
    def _files(self) -> Copies:
        self._held.enter_context(self._busy)
        if not self._copies:
            raise _error(errno.ENOENT)
        return self._copies

    def _openat(self, call: PausedCall, folder: int, name: int, flags: int, mode: int, *_: int) -> Answer:
        path = self._locate(call, folder, name)
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise _error(errno.EOPNOTSUPP)
        fd = self._files.open(path, _int(flags), mode & 0o7777)
        if self._listings:  # one that was given up must not go on under a descriptor of the same number
            self._listings = {key: rest for key, rest in self._listings.items() if call.holds(*key)}
        return Answer(fd=fd)

    def _newfstatat(self, call: PausedCall, folder: int, name: int, out: int, flags: int, *_: int) -> Answer:
        path = self._locate(call, folder, name, looking=True)
        copy = self._files.describe(self._files.transfer.stat(path, not flags & AT_SYMLINK_NOFOLLOW))
        return Answer(0, out, seccomp.raw_stat(copy, AT_SYMLINK_NOFOLLOW))

    def _readlinkat(self, call: PausedCall, folder: int, name: int, out: int, size: int, *_: int) -> Answer:
        path = self._locate(call, folder, name, looking=True)
        target = os.fsencode(self._files.transfer.ask("readlink", path)[0])[: _int(size)]
        return Answer(len(target), out, target)

    def _faccessat(self, call: PausedCall, folder: int, name: int, mode: int, *_: int) -> None:
        self._ask("access", self._locate(call, folder, name), mode & 7)

    def _mkdirat(self, call: PausedCall, folder: int, name: int, mode: int, *_: int) -> None:
        self._ask("mkdir", self._locate(call, folder, name), mode & 0o7777)

    def _fchmodat(self, call: PausedCall, folder: int, name: int, mode: int, *_: int) -> None:
        self._ask("chmod", self._locate(call, folder, name), mode & 0o7777)

    def _truncate(self, call: PausedCall, name: int, size: int, *_: int) -> None:
        self._ask("truncate", self._locate(call, AT_FDCWD, name), size)

    def _utimensat(self, call: PausedCall, folder: int, name: int, times: int, *_: int) -> None:
        if not name:
            raise _Own
        path, now = self._locate(call, folder, name), time.time_ns()
        special = {_UTIME_NOW: now, _UTIME_OMIT: self._files.transfer.stat(path).mtime}
        pairs = struct.iter_unpack("qq", call.read(times, 32)) if times else [(0, _UTIME_NOW)] * 2
        self._ask("utime", path, *(special.get(nanos, seconds * 10**9 + nanos) for seconds, nanos in pairs))

    def _unlinkat(self, call: PausedCall, folder: int, name: int, flags: int, *_: int) -> None:
        path = self._locate(call, folder, name)
        self._ask("rmdir" if flags & AT_REMOVEDIR else "unlink", path)
        self._files.transfer.sent.add(self._files.transfer.short(path))

    def _symlinkat(self, call: PausedCall, target: int, folder: int, name: int, *_: int) -> None:
        path = self._locate(call, folder, name)
        self._ask("symlink", self._for_sandbox(call.text(target)), path)

    def _linkat(self, call: PausedCall, *arguments: int) -> None:
        self._publish("link", call, arguments)

    def _renameat(self, call: PausedCall, *arguments: int) -> None:
        self._publish("rename", call, arguments)

    def _publish(self, operation: str, call: PausedCall, arguments: tuple[int, ...]) -> None:
        paths = []
        for folder, name in (arguments[:2], arguments[2:4]):
            with suppress(_Own):
                paths.append(self._locate(call, folder, name))
        if len(paths) < 2:
            raise _error(errno.EXDEV) if paths else _Own()
        if self.failure:  # a draft that did not arrive whole must not replace a good file
            raise _error(errno.EIO)
        self._ask(operation, *paths)
        transfer = self._files.transfer
        transfer.sent.forget(transfer.short(paths[0]))
        transfer.sent.add(transfer.short(paths[1]))

    def _ask(self, operation: str, *arguments: object) -> None:
        self._files.transfer.ask(operation, *arguments)

    def _getcwd(self, call: PausedCall, out: int, size: int, *_: int) -> Answer:
        if not self._copies:
            raise _Own
        cwd = os.fsencode(self._disguise + self._cwd.rstrip("/")) + b"\0"
        if not self._cwd or len(cwd) > size:
            raise _error(errno.ERANGE if self._cwd else errno.ENOENT)
        return Answer(len(cwd), out, cwd)

    def _fsync(self, call: PausedCall, fd: int, *_: int) -> None:
        """A copy is not worth the disk's time."""
        if not call.opened(_int(fd)).startswith(self._folders.copies):
            raise _Own

    def _getdents64(self, call: PausedCall, fd: int, out: int, size: int, *_: int) -> Answer:
        key = (call.opened(_int(fd)), _int(fd))
        if not self._copies or key[0] not in self._copies.folders:
            raise _Own
        if key not in self._listings:
            self._listings[key] = self._files.transfer.listdir(self._files.folders[key[0]])
        listing, records = self._listings[key], bytearray()
        while listing:
            end = listing.index(0)
            length = (19 + end + 7) // 8 * 8
            if len(records) + length > _int(size):
                break
            head = struct.pack("QqHB", 1, len(listing), length, _ENTRY_TYPES.get(listing[0], 0))
            records += (head + listing[1:end]).ljust(length, b"\0")
            del listing[: end + 1]
        if not records:
            del self._listings[key]
        return Answer(len(records), out, bytes(records))
