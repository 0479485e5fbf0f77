"""Linux's seccomp user notification: pauses a process at each call that names a file, for us to answer."""

import ctypes
import errno
import fcntl
import os
import select
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_EMPTY_PATH = -100, 0x100, 0x200, 0x1000
PATH_MAX = 4096
_ARM = os.uname().machine == "aarch64"
_ARCHITECTURE, _SECCOMP, _STAT_BYTES = (0xC00000B7, 277, 128) if _ARM else (0xC000003E, 317, 144)

# name: (number on amd64, on arm64)
NUMBERS = {
    "openat": (257, 56),
    "newfstatat": (262, 79),
    "faccessat": (269, 48),
    "readlinkat": (267, 78),
    "mkdirat": (258, 34),
    "unlinkat": (263, 35),
    "renameat": (264, 38),
    "linkat": (265, 37),
    "symlinkat": (266, 36),
    "fchmodat": (268, 53),
    "utimensat": (280, 88),
    "truncate": (76, 45),
    "getcwd": (79, 17),
    "getdents64": (217, 61),
    "fsync": (74, 82),
}
# Callers of these newer forms fall back to the ones above, as on an older kernel.
ABSENT = {
    "statx": (332, 291),
    "renameat2": (316, 276),
    "openat2": (437, 437),
    "faccessat2": (439, 439),
    "fchmodat2": (452, 452),
}
type _Arguments = tuple[int, ...]
# The forms that only amd64 has, as the calls above.
_OLDER: dict[int, tuple[str, Callable[[_Arguments], _Arguments]]] = {
    2: ("openat", lambda a: (AT_FDCWD, *a)),
    4: ("newfstatat", lambda a: (AT_FDCWD, *a[:2], 0)),
    6: ("newfstatat", lambda a: (AT_FDCWD, *a[:2], AT_SYMLINK_NOFOLLOW)),
    21: ("faccessat", lambda a: (AT_FDCWD, *a)),
    82: ("renameat", lambda a: (AT_FDCWD, a[0], AT_FDCWD, a[1])),
    83: ("mkdirat", lambda a: (AT_FDCWD, *a)),
    84: ("unlinkat", lambda a: (AT_FDCWD, a[0], AT_REMOVEDIR)),
    85: ("openat", lambda a: (AT_FDCWD, a[0], os.O_CREAT | os.O_WRONLY | os.O_TRUNC, a[1])),
    86: ("linkat", lambda a: (AT_FDCWD, a[0], AT_FDCWD, a[1])),
    87: ("unlinkat", lambda a: (AT_FDCWD, a[0], 0)),
    88: ("symlinkat", lambda a: (a[0], AT_FDCWD, a[1])),
    89: ("readlinkat", lambda a: (AT_FDCWD, *a)),
    90: ("fchmodat", lambda a: (AT_FDCWD, *a)),
}
_CALLS = {numbers[_ARM]: (name, tuple) for name, numbers in NUMBERS.items()} | ({} if _ARM else _OLDER)

_RECEIVE, _SEND, _IS_VALID, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104
_SET_FILTER, _NEW_LISTENER, _SAME_CPU, _CONTINUE, _PR_SET_NO_NEW_PRIVS = 1, 8, 1, 1, 38

libc = ctypes.CDLL(None, use_errno=True)


def syscall(*arguments: object) -> int:
    result = int(libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def forgo_privileges() -> None:
    """What both seccomp and Landlock ask of a thread that confines itself."""
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def raw_stat(path: str, flags: int) -> bytes:
    """As the kernel lays it out on this architecture."""
    buffer = ctypes.create_string_buffer(_STAT_BYTES)
    syscall(NUMBERS["newfstatat"][_ARM], AT_FDCWD, os.fsencode(path), buffer, flags)
    return buffer.raw


def _filter() -> bytes:
    load, equal, at_least, has_bit, give = 0x20, 0x15, 0x35, 0x45, 0x06
    allow, notify, absent = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.ENOSYS
    steps = [(load, 0, 0, 4), (equal, 1, 0, _ARCHITECTURE), (give, 0, 0, absent)]
    steps += [(load, 0, 0, 0), (at_least, 0, 1, 0x40000000), (give, 0, 0, absent)]  # x32's calls
    # glibc's fstat is this call with AT_EMPTY_PATH in its fourth argument, and names no path.
    steps += [(equal, 0, 4, NUMBERS["newfstatat"][_ARM]), (load, 0, 0, 40), (has_bit, 0, 1, AT_EMPTY_PATH)]
    steps += [(give, 0, 0, allow), (give, 0, 0, notify)]
    for number, verdict in (
        dict.fromkeys(_CALLS, notify) | {n[_ARM]: absent for n in ABSENT.values()}
    ).items():
        steps += [(equal, 0, 1, number), (give, 0, 0, verdict)]
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, (give, 0, 0, allow)))


_FILTER = ctypes.create_string_buffer(_filter(), len(_filter()))


def watch_thread() -> int:
    """Binds the calling thread and its children for good. Returns the listener, for another thread."""
    forgo_privileges()
    program = struct.pack("HP", len(_FILTER) // 8, ctypes.addressof(_FILTER))
    listener = syscall(_SECCOMP, _SET_FILTER, _NEW_LISTENER, program)
    with suppress(OSError):  # since Linux 6.6, and only faster
        fcntl.ioctl(listener, _SET_FLAGS, _SAME_CPU)
    return listener


class Answer(NamedTuple):
    value: int = 0  # negative for an errno
    address: int = 0  # where `data` goes
    data: bytes = b""
    fd: int = -1  # handed to the process, and then closed here


class PausedCall:
    def __init__(self, listener: int, notice: bytearray) -> None:
        self._listener = listener
        self._ticket, self.thread, _, number, _, _, *registers = struct.unpack("QIIiIQ6Q", notice)
        self.name, translate = _CALLS[number]
        self.arguments: _Arguments = translate(tuple(registers))

    def read(self, address: int, size: int) -> bytes:
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def text(self, address: int) -> str:
        text, ended, _ = self.read(address, PATH_MAX).partition(b"\0")
        if not ended:
            raise OSError(errno.ENAMETOOLONG, "")
        return os.fsdecode(text)

    def opened(self, fd: int) -> str:
        return os.readlink(f"/proc/{self.thread}/" + ("cwd" if fd == AT_FDCWD else f"fd/{fd}"))

    def holds(self, path: str, fd: int) -> bool:
        return os.path.realpath(f"/proc/{self.thread}/fd/{fd}") == path

    def check_reach(self, fd: int) -> None:
        """Raises unless we may read and write the process's memory, and hand it a descriptor."""
        os.close(os.open(f"/proc/{self.thread}/mem", os.O_RDWR))
        self._deliver(Answer(fd=fd))

    def answer(self, answer: Answer | None) -> bool:
        """None lets the kernel do the call. False if a signal took the call back, to be made again."""
        try:
            value = self._deliver(answer) if answer else 0
        except FileNotFoundError, ProcessLookupError:
            return False
        except OSError as error:
            value = -(error.errno or errno.EIO)
        try:
            reply = struct.pack(
                "QqiI", self._ticket, max(value, 0), min(value, 0), 0 if answer else _CONTINUE
            )
            fcntl.ioctl(self._listener, _SEND, reply)
        except FileNotFoundError:
            return False
        return True

    def _deliver(self, answer: Answer) -> int:
        if answer.fd >= 0:
            request = struct.pack("QIIII", self._ticket, 0, answer.fd, 0, os.O_CLOEXEC)
            return int(fcntl.ioctl(self._listener, _ADD_FD, bytearray(request)))
        if answer.data:
            with open(f"/proc/{self.thread}/mem", "r+b", buffering=0) as memory:
                fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", self._ticket))
                os.pwrite(memory.fileno(), answer.data, answer.address)
        return answer.value


def paused_calls(listener: int) -> Iterator[PausedCall]:
    """Ends with the last process that the filter binds."""
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    while waiting.poll()[0][1] & select.POLLIN:
        notice = bytearray(80)
        try:
            fcntl.ioctl(listener, _RECEIVE, notice)
        except FileNotFoundError, InterruptedError:
            continue
        yield PausedCall(listener, notice)
