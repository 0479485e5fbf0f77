"""Linux's Landlock, which limits the files that a thread and its children can open."""

import os
import stat
import struct
from collections.abc import Iterable

from sandgate.sidecar.files.seccomp import forgo_privileges, syscall

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on amd64 and arm64
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_DIR, _REMOVE_FILE = (1 << bit for bit in range(6))
_MAKE_DIR, _MAKE_REGULAR, _MAKE_SOCKET, _REFER, _TRUNCATE = (1 << bit for bit in (7, 8, 9, 13, 14))
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE

READ = _READ_FILE | _READ_DIR
RUN = READ | _EXECUTE
WRITE = READ | _WRITE_FILE | _TRUNCATE | _REFER | _REMOVE_DIR | _REMOVE_FILE
WRITE |= _MAKE_DIR | _MAKE_REGULAR | _MAKE_SOCKET


def abi_version() -> int:
    """0 on a kernel without Landlock."""
    try:
        return syscall(_CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def confine_thread(abi: int, rules: Iterable[tuple[str, int]]) -> None:
    """Leaves the calling thread, for good, only the given rights below the given paths."""
    handled = (1 << {1: 13, 2: 14}.get(abi, 15)) - 1
    ruleset = syscall(_CREATE_RULESET, struct.pack("Q", handled), 8, 0)
    try:
        for path, rights in rules:
            try:
                fd = os.open(path, os.O_PATH)
            except FileNotFoundError, PermissionError:
                continue
            try:
                rights &= handled if stat.S_ISDIR(os.fstat(fd).st_mode) else handled & _FILE_RIGHTS
                syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, fd), 0)
            finally:
                os.close(fd)
        forgo_privileges()
        syscall(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)
