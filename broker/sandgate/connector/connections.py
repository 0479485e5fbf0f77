"""Turns a connection to a placeholder address into a CONNECT to the name that it stands for."""

import socket
import struct
from contextlib import suppress
from select import EPOLLIN, EPOLLOUT

from sandgate.connector.broker import END_OF_HEAD, Broker, is_success
from sandgate.connector.loop import Channel, Loop, prepare
from sandgate.connector.placeholders import Placeholders
from sandgate.splice import Pipes, Relay, reset_on_close

MAX_CONNECTIONS = 4096
SO_ORIGINAL_DST = 80
_PORT_AND_ADDRESS = struct.Struct("!2xH4s8x")  # sockaddr_in


class Connections:
    def __init__(self, loop: Loop, listener: socket.socket, broker: Broker, names: Placeholders) -> None:
        self._loop, self._listener, self._broker, self._names = loop, listener, broker, names
        self.pipes = Pipes()
        prepare(listener)
        Channel(loop, listener, self._accept).want(EPOLLIN)

    def _accept(self, _events: int) -> None:
        with suppress(OSError):
            client = socket.SocketType(socket.AF_INET, socket.SOCK_STREAM, 0, self._listener._accept()[0])  # type: ignore[attr-defined]
            try:
                request = self._request_for(client)
                Opening(self._loop, self.pipes, client, self._broker, request)
            except OSError:
                reset_on_close(client)
                client.close()

    def _request_for(self, client: socket.SocketType) -> bytes:
        dialled = client.getsockopt(socket.SOL_IP, SO_ORIGINAL_DST, _PORT_AND_ADDRESS.size)
        port, address = _PORT_AND_ADDRESS.unpack(dialled)
        name = self._names.name_at(address)
        if name is None or len(self._loop.channels) > 2 * MAX_CONNECTIONS:
            raise ConnectionRefusedError
        return self._broker.request(b"CONNECT", b"%b:%d" % (name, port))


class Opening:
    """The client is not read until the broker has answered. A refusal resets its connection."""

    def __init__(
        self, loop: Loop, pipes: Pipes, client: socket.SocketType, broker: Broker, request: bytes
    ) -> None:
        upstream = broker.new_socket()
        self._pipes, self._request, self._reply = pipes, request, b""
        self._client = Channel(loop, client, self._step)
        self._upstream = Channel(loop, upstream, self._step)
        upstream.connect_ex(broker.address)  # a failure shows in the first send
        self._step(EPOLLOUT)

    def _step(self, _events: int) -> None:
        upstream = self._upstream
        try:
            if self._request:
                self._request = self._request[upstream.socket.send(self._request) :]
            elif self._answered():
                early = self._reply.partition(END_OF_HEAD)[2]  # from a server that speaks first
                relay = Relay(self._pipes, self._client, upstream, None, lambda _: None, lambda: None)
                return relay.start(early, b"")
        except BlockingIOError:
            pass
        except OSError:
            upstream.close()
            return self._client.close(reset=True)
        upstream.want(EPOLLOUT if self._request else EPOLLIN)

    def _answered(self) -> bool:
        data = self._upstream.socket.recv(4096)
        self._reply += data
        answered = END_OF_HEAD in self._reply
        if not data or (answered and not is_success(self._reply)):
            raise ConnectionRefusedError
        return answered
