"""The egress broker, as the connector calls it: with the sandbox's own login, so with no more rights."""

import socket
from binascii import b2a_base64

from sandgate.connector.loop import prepare

END_OF_HEAD = b"\r\n\r\n"
SYN_RETRIES = 3  # 15 s


class Broker:
    def __init__(self, address: str, task_id: str, token: str) -> None:
        host, _, port = address.rpartition(":")
        self.address = host.strip("[]"), int(port)
        self._family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._login = b2a_base64(f"{task_id}:{token}".encode(), newline=False)

    def new_socket(self) -> socket.SocketType:
        made = socket.SocketType(self._family, socket.SOCK_STREAM)
        prepare(made)
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_SYNCNT, SYN_RETRIES)
        return made

    def request(self, method: bytes, target: bytes) -> bytes:
        return b"%b %b HTTP/1.1\r\nProxy-Authorization: Basic %b\r\n\r\n" % (method, target, self._login)


def is_success(head: bytes) -> bool:
    return head.startswith(b"HTTP/1.1 200 ")
