"""Does what the sidecar's frames ask, then ends as the command did."""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import posix

from sandgate.shim import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

STARTUP_SECONDS = 3
CLEANUP_SECONDS = 7


class Session:
    def __init__(self, socket: _socket.socket) -> None:
        self.link = wire.Link(socket)
        self.signal = 0

    def play(self) -> int:
        link, stdin, files = self.link, None, None
        self._expect_acceptance()
        for number in (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP):
            if _signal.getsignal(number) != _signal.SIG_IGN:
                _signal.signal(number, self._pass_on)
        while True:
            kind, size = link.next_frame()
            if kind <= wire.STDERR:
                self._print(kind, size)
            elif kind == wire.EXIT:
                code = int(link.read(size))
                return -self.signal if self.signal == _signal.SIGPIPE else code
            elif kind <= wire.READ:
                from sandgate.shim.stdin import Stdin

                stdin = stdin or Stdin(link)
                stdin.handle(kind, int(link.read(size) or 0))
            else:
                from sandgate.shim.files import Files

                files = files or Files(link)
                files.handle(kind, size)

    def _expect_acceptance(self) -> None:
        reply = self.link.read(len(wire.ACCEPTED))
        if reply != wire.ACCEPTED:
            import json

            while more := self.link.socket.recv(4096):
                reply += more
            cause = json.loads(reply.partition(b"\r\n\r\n")[2])["error"]
            raise RuntimeError(f"broker rejected request (HTTP {int(reply.split()[1])}: {cause})")

    def _print(self, fd: int, size: int) -> None:
        for chunk in self.link.chunks(size):
            try:
                if self.signal != _signal.SIGPIPE:  # of which a local command would have died
                    wire.write_all(fd, chunk)
            except BrokenPipeError:
                if not self.signal:
                    self._pass_on(_signal.SIGPIPE)

    def _pass_on(self, number: int, _: object = None) -> None:
        """The session goes on while the command cleans up, so that the next call finds its locks free."""
        self.signal = number
        if number != _signal.SIGPIPE:
            _signal.signal(number, _signal.SIG_DFL)
        _signal.signal(_signal.SIGALRM, lambda *_: leave(-number))
        _signal.alarm(CLEANUP_SECONDS)
        # In a thread, because this one may be in the middle of a frame.
        _thread.start_new_thread(self._send_signal, (number,))

    def _send_signal(self, number: int) -> None:
        try:
            self.link.send(wire.SIGNAL, wire.pack(int(number)))
        except OSError:
            return  # The main thread reports a lost connection.


def leave(code: int) -> None:
    if code < 0:
        if -code != _signal.SIGKILL:
            _signal.signal(-code, _signal.SIG_DFL)
        posix.kill(posix.getpid(), -code)
        code = 128 - code
    posix._exit(code)


def run(
    attempt: "_socket.socket | Exception", call: "Callable[[], _socket.socket | Exception]", url: bytes
) -> None:
    try:
        for _ in range(STARTUP_SECONDS * 20):
            if not isinstance(attempt, ConnectionRefusedError):
                break
            import time

            time.sleep(0.05)
            attempt = call()
        if isinstance(attempt, Exception):
            raise ConnectionError(attempt)
        if attempt.fileno() <= 2:  # it took the place of a closed standard stream
            import fcntl

            closed, attempt = attempt, _socket.socket(fileno=fcntl.fcntl(attempt, fcntl.F_DUPFD, 3))
            posix.dup2(posix.open("/dev/null", posix.O_RDWR), closed.detach())
        leave(Session(attempt).play())
    except ConnectionError as error:
        message = f"broker unreachable at {url.decode('utf-8', 'replace')} ({error})"
    except (RuntimeError, OSError) as error:
        message = str(error)
    except Exception as error:
        message = f"broker unreachable: the answer is not a sidecar's ({error!r})"
    try:
        posix.write(2, wire.pack(f"lark-cli: {message}\n"))
    finally:
        leave(wire.SIDECAR_FAILED)
