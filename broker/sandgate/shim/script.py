#!/usr/bin/env python3
# Installed as lark-cli-shim.py. Python compiles it at every call, so it only sends the request:
# the rest of the shim loads while the command runs.
import _signal  # type: ignore[import-not-found]
import _socket
import posix
import sys

if _signal.getsignal(2) != 1:  # SIGINT, unless ignored, ends the process with no traceback
    _signal.signal(2, 0)
url = posix.environ.get(b"DEERFLOW_LARK_BROKER_URL") or b"http://127.0.0.1:8788"


def call() -> "_socket.socket | Exception":
    try:
        authority = url.split(b"//")[-1].split(b"/")[0]
        host, _, port = authority.rpartition(b":")
        cwd = merged = zone = ""
        try:
            cwd = posix.getcwd()
            merged = "1" * (posix.fstat(1)[1:3] == posix.fstat(2)[1:3])
            zone = posix.readlink("/etc/localtime")
        except OSError:
            zone = ""
        body = b"".join([b"%b=%b\0" % pair for pair in posix.environ.items() if pair[0][:2] in b"LA LC TZ"])
        body += "\0".join(["", merged, cwd, zone, *sys.argv[1:]]).encode(
            sys.getfilesystemencoding(), "surrogateescape"
        )
        link = _socket.socket(_socket.AF_INET6 if b":" in host else _socket.AF_INET)
        link.connect((host.strip(b"[]"), int(port)))
        head = b"POST /v1/stream HTTP/1.1\r\nHost: %b\r\nContent-Length: %d\r\n\r\n"
        link.sendall(head % (authority, len(body)) + body)
        return link
    except Exception as error:
        return error


attempt = call()
sys.path.insert(0, __file__.rpartition("/")[0] + "/../lib" if "/" in __file__ else "../lib")
from sandgate.shim.quick_exit import exit_if_answered  # noqa: E402

if not isinstance(attempt, Exception):
    exit_if_answered(attempt)
from sandgate.shim.session import run  # noqa: E402

run(attempt, call, url)
