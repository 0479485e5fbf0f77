"""A stand-in for an older kernel, or gVisor. Usage: lark_old_kernel.py landlock[,seccomp] COMMAND...

Runs the command with those system calls taken away.
"""

import ctypes
import errno
import os
import struct
import sys

PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, FILTER_MODE = 22, 38, 2
NUMBERS = {"landlock": 444, "seccomp": 277 if os.uname().machine == "aarch64" else 317}
LOAD_NUMBER, JUMP_IF_EQUAL, RETURN, FAIL, ALLOW = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000

if __name__ == "__main__":
    steps = [(LOAD_NUMBER, 0, 0, 0)]
    for name in sys.argv[1].split(","):
        steps += [(JUMP_IF_EQUAL, 0, 1, NUMBERS[name]), (RETURN, 0, 0, FAIL | errno.ENOSYS)]
    steps.append((RETURN, 0, 0, ALLOW))
    prctl = ctypes.CDLL(None).prctl
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    assert prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert prctl(PR_SET_SECCOMP, ctypes.c_ulong(FILTER_MODE), program) == 0
    os.execv(sys.argv[2], sys.argv[2:])
