"""Reads requests in one thread, so that idle and slow clients cost little, and gives each call a thread."""

import select
import socket
import time
from contextlib import suppress
from functools import partial

from sandgate.sidecar import audit
from sandgate.sidecar.caller import STALL_SECONDS, ShimCaller
from sandgate.sidecar.errors import Rejected
from sandgate.sidecar.server import http
from sandgate.sidecar.server.calls import Sidecar
from sandgate.sidecar.server.exec_caller import ExecCaller

MAX_UNFINISHED = 2048
MAX_UNFINISHED_BYTES = 12 << 20
MAX_CALLS = 128
MAX_CALL_BYTES = 24 << 20
_LINGER_SECONDS = 5
_CALLERS: dict[str, type[ExecCaller | ShimCaller]] = {"/v1/exec": ExecCaller, "/v1/stream": ShimCaller}


class _Client:
    def __init__(self, connection: socket.socket, health_only: bool, deadline: float) -> None:
        self.socket, self.health_only, self.deadline = connection, health_only, deadline
        self.data = bytearray()
        self.head: http.Head | None = None
        self.answered = False


def listen(host: str, port: int) -> socket.socket:
    """An empty host means every address."""
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=1024, dualstack_ipv6=both)
    listener.setblocking(False)
    return listener


def _require_log_room() -> None:
    if not audit.has_room():
        raise Rejected(429, "too many calls for the audit log; try again in a minute")


class Server:
    def __init__(
        self, sidecar: Sidecar, listener: socket.socket, health: socket.socket | None, files: int
    ) -> None:
        self._sidecar = sidecar
        self._health = health
        self._listeners = {each.fileno(): each for each in (listener, health) if each}
        self._max_unfinished = min(MAX_UNFINISHED, files // 2)
        self._clients: dict[int, _Client] = {}  # oldest first
        self._buffered = 0
        self._calls: dict[socket.socket, int] = {}  # with the size of the request
        self._poll = select.epoll()
        for fd in self._listeners:
            self._poll.register(fd, select.EPOLLIN)

    def run(self) -> None:
        """Returns once the sidecar is stopping and its calls have ended."""
        swept = time.monotonic()
        while not self._sidecar.stopping.is_set() or self._calls:
            for fd, _ in self._poll.poll(0.25):
                if fd in self._listeners:
                    self._accept(self._listeners[fd])
                elif fd in self._clients:
                    self._read(self._clients[fd])
            if (now := time.monotonic()) - swept >= 0.25:
                swept = now
                self._sidecar.launchers.reap_orphans()
                for client in [client for client in self._clients.values() if client.deadline < now]:
                    self._forget(client).close()

    def _accept(self, listener: socket.socket) -> None:
        try:
            connection = listener.accept()[0]
        except OSError:
            return
        if len(self._clients) >= self._max_unfinished:
            self._forget(next(iter(self._clients.values()))).close()
        client = _Client(connection, listener is self._health, time.monotonic() + STALL_SECONDS)
        self._clients[connection.fileno()] = client
        self._poll.register(connection, select.EPOLLIN)
        self._read(client)

    def _forget(self, client: _Client) -> socket.socket:
        self._poll.unregister(client.socket)
        del self._clients[client.socket.fileno()]
        self._buffered -= len(client.data)
        return client.socket

    def _read(self, client: _Client) -> None:
        try:
            data = client.socket.recv(1 << 16, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._forget(client).close()
        elif not client.answered:
            client.data += data
            self._buffered += len(data)
            try:
                self._advance(client)
            except Rejected as rejection:
                self._answer(client, http.response(rejection.status, error=str(rejection)))
            while self._buffered > MAX_UNFINISHED_BYTES:
                self._forget(max(self._clients.values(), key=lambda each: len(each.data))).close()

    def _answer(self, client: _Client, response: bytes) -> None:
        """Reads on for a while: closing on unread data would reset the connection and lose the answer."""
        self._buffered -= len(client.data)
        client.data.clear()
        client.answered, client.deadline = True, time.monotonic() + _LINGER_SECONDS
        with suppress(OSError):
            client.socket.send(response, socket.MSG_DONTWAIT)
            client.socket.shutdown(socket.SHUT_WR)

    def _advance(self, client: _Client) -> None:
        if not (head := client.head):
            if not (head := http.parse_head(client.data)):
                return
            client.head = head
            if not client.health_only:
                self._refuse_browsers(client, head)
            if (head.method, head.path) == ("GET", "/v1/health"):
                return self._answer(client, http.response(200, ok=True))
            if client.health_only or head.method != "POST" or head.path not in _CALLERS:
                raise Rejected(404, "not found")
            if head.headers.get("expect") == "100-continue":
                with suppress(OSError):
                    client.socket.send(b"HTTP/1.1 100 Continue\r\n\r\n", socket.MSG_DONTWAIT)
        if len(client.data) >= head.size + head.body_size:
            _require_log_room()
            full = len(self._calls) >= MAX_CALLS or sum(self._calls.copy().values()) > MAX_CALL_BYTES
            if full or self._sidecar.stopping.is_set():
                audit.log("request", decision="deny", reason="broker busy")
                raise Rejected(503, "broker busy")
            body = bytes(client.data[head.size : head.size + head.body_size])
            self._calls[self._forget(client)] = len(body)
            try:
                self._sidecar.workers.run(partial(self._call, client.socket, head.path, body))
            except RuntimeError:  # the pod is out of threads
                del self._calls[client.socket]
                client.socket.close()

    def _refuse_browsers(self, client: _Client, head: http.Head) -> None:
        own_hosts = (self._sidecar.settings.host.lower(), client.socket.getsockname()[0])
        if cause := http.browser_refusal(head.headers, own_hosts):
            _require_log_room()
            audit.log("request", decision="deny", reason=cause)
            raise Rejected(403, cause)

    def _call(self, connection: socket.socket, path: str, body: bytes) -> None:
        try:
            with suppress(OSError):
                try:
                    self._sidecar.serve(_CALLERS[path](connection, body))
                except Rejected as rejection:
                    connection.sendall(http.response(rejection.status, error=str(rejection)))
                connection.shutdown(socket.SHUT_WR)
                # Closing on unread data would reset the connection, and lose the end of the answer.
                closed = select.poll()
                closed.register(connection, select.POLLRDHUP)
                closed.poll(_LINGER_SECONDS * 1000)
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)  # wakes the thread that reads the shim's frames
        finally:
            connection.close()
            del self._calls[connection]
