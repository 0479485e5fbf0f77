"""Plays the sidecar's frames in the sandbox, then ends as the command did."""

import _signal  # type: ignore[import-not-found]
import _socket
import posix

from sandgate.shim import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

STARTUP_SECONDS = 3
CLEANUP_SECONDS = 7


class Failure(Exception):
    pass


class Relay:
    def __init__(self, socket: _socket.socket) -> None:
        self.link = wire.Link(socket)
        self.signal = 0

    def cancel(self, number: int, _: object) -> None:
        """Waits for the command to clean up, so that the next call finds its locks free."""
        self.signal = number
        _signal.signal(number, _signal.SIG_DFL)
        _signal.signal(_signal.SIGALRM, self._stop_waiting)
        _signal.alarm(CLEANUP_SECONDS)
        try:
            self.link.socket.shutdown(_socket.SHUT_WR)
        except OSError:
            leave(-number)

    def _stop_waiting(self, *_: object) -> None:
        raise Failure("cancelled")

    def _expect_acceptance(self) -> None:
        reply = self.link.read(len(wire.ACCEPTED))
        if reply != wire.ACCEPTED:
            import json

            while more := self.link.socket.recv(4096):
                reply += more
            cause = json.loads(reply.partition(b"\r\n\r\n")[2])["error"]
            raise Failure(f"broker rejected request (HTTP {int(reply.split()[1])}: {cause})")

    def _print(self, fd: int, size: int) -> None:
        try:
            self.link.copy(size, fd)
        except BrokenPipeError:
            self.cancel(_signal.SIGPIPE, None)
            while self.link.socket.recv(wire.CHUNK):
                pass
            raise

    def play(self) -> int:
        link, stdin, delivery = self.link, None, None
        self._expect_acceptance()
        try:
            while True:
                kind, size = link.next_frame()
                if kind <= wire.STDERR:
                    self._print(kind, size)
                    continue
                fields = wire.unpack(link.read(size))
                if kind == wire.EXIT:
                    return int(fields[0])
                if kind == wire.FETCH:
                    from sandgate.shim.sending import send_files

                    send_files(link, *fields)
                elif kind <= wire.READ:
                    from sandgate.shim.stdin import Stdin

                    stdin = stdin or Stdin(link)
                    stdin.handle(kind, int(fields[0] or 0))
                else:
                    from sandgate.shim.receiving import Delivery

                    delivery = delivery or Delivery(link)
                    delivery.handle(kind, fields)
        finally:
            if delivery:
                delivery.discard()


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
    relay = None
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
        relay = Relay(attempt)
        for number in (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP):
            if _signal.getsignal(number) != _signal.SIG_IGN:
                _signal.signal(number, relay.cancel)
        code = relay.play()
        leave(-relay.signal or code)
    except ConnectionError as error:
        message = f"broker unreachable at {url.decode('utf-8', 'replace')} ({error})"
    except (Failure, OSError) as error:
        message = str(error)
    except Exception as error:
        message = f"broker unreachable: the answer is not a sidecar's ({error!r})"
    if relay and relay.signal:
        leave(-relay.signal)
    try:
        posix.write(2, wire.pack(f"lark-cli: {message}\n"))
    finally:
        leave(wire.BROKER_FAILED)
