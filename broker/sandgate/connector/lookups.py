"""The pod's name server. The egress broker reads each query and words the answer."""

import socket
from binascii import b2a_base64
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from sandgate.connector.broker import END_OF_HEAD, Broker, is_success
from sandgate.connector.placeholders import Placeholders
from sandgate.contract.connector import ANSWER_SECONDS, HOST_HEADER, LOOKUP_TARGET

MAX_QUERY_BYTES = 512
MAX_REMEMBERED = 256
WAIT_SECONDS = 2
# Offsets and values in a DNS header (RFC 1035 4.1.1).
ID, RESULT, COUNTS, HEADER_BYTES = 2, 3, 4, 12
SERVER_FAILURE = b"\x81\x82"


class Answer(NamedTuple):
    after_id: bytes
    host: bytes | None
    expires: float


class Lookups:
    def __init__(self, broker: Broker, placeholders: Placeholders) -> None:
        self._broker = broker
        self._placeholders = placeholders
        self._allowed: dict[bytes, Answer] = {}  # a refusal is never kept: each is recorded, and can end
        self._idle: list[socket.SocketType] = []

    def serve(self, listener: socket.socket) -> None:
        """Several threads may run this."""
        while True:
            with suppress(OSError):
                query, client = listener.recvfrom(MAX_QUERY_BYTES)
                if len(query) > HEADER_BYTES:
                    listener.sendto(query[:ID] + self._answer(query), client)

    def _answer(self, query: bytes) -> bytes:
        answer = self._allowed.get(query[ID:])
        if answer is None or answer.expires < monotonic():
            try:
                answer = self._ask(query)
            except OSError:
                return SERVER_FAILURE + query[COUNTS:]
            if len(self._allowed) >= MAX_REMEMBERED:
                self._allowed.clear()
            if not answer.after_id[RESULT - ID] & 0x0F:
                self._allowed[query[ID:]] = answer
        if answer.host:
            return answer.after_id[:-4] + self._placeholders.address_of(answer.host)
        return answer.after_id

    def _ask(self, query: bytes) -> Answer:
        encoded = b2a_base64(query, newline=False).translate(bytes.maketrans(b"+/", b"-_"), b"=")
        request = self._broker.request(b"GET", LOOKUP_TARGET + encoded)
        # There may be no idle connection, or the broker may have closed it.
        with suppress(IndexError, ConnectionError):
            return self._exchange(self._idle.pop(), request)
        return self._exchange(self._broker.new_socket(), request, connect=True)

    def _exchange(self, connection: socket.SocketType, request: bytes, connect: bool = False) -> Answer:
        try:
            if connect:
                connection.settimeout(WAIT_SECONDS)
                connection.connect(self._broker.address)
            connection.sendall(request)
            headers, body = _read_reply(connection)
        except OSError:
            connection.close()
            raise
        self._idle.append(connection)
        return Answer(body[ID:], headers.get(HOST_HEADER), monotonic() + ANSWER_SECONDS)


def _read_reply(connection: socket.SocketType) -> tuple[dict[bytes, bytes], bytes]:
    received = b""
    while data := connection.recv(4096):
        received += data
        head, ended, body = received.partition(END_OF_HEAD)
        if ended:
            if not is_success(head):
                raise OSError("the broker gave no answer")
            headers = dict(line.split(b": ", 1) for line in head.split(b"\r\n")[1:])
            if len(body) == int(headers[b"Content-Length"]):
                return headers, body
    raise ConnectionError("the broker closed the connection")
