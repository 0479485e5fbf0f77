"""Blocking sockets, so that a test can play both the sandbox and the upstream, byte by byte."""

import select
import socket
import ssl
from base64 import b64encode
from contextlib import suppress


class Peer:
    def __init__(self, connection):
        connection.settimeout(20)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection

    def send(self, data):
        self.socket.sendall(data.encode() if isinstance(data, str) else data)
        return self

    def read(self, count):
        data = bytearray()
        while len(data) < count:
            piece = self.socket.recv(count - len(data))
            assert piece, f"closed after {bytes(data[-200:])!r}"
            data += piece
        return bytes(data)

    def until(self, ending):
        data = b""
        while not data.endswith(ending):
            data += self.read(1)
        return data.decode()

    def head(self):
        return self.until(b"\r\n\r\n")

    def reply(self):
        """The status and body of a reply that has a Content-Length."""
        head = self.head()
        length = head.lower().partition("content-length:")[2].split()
        return int(head.split()[1]), self.read(int(length[0]) if length else 0).decode()

    def rest(self):
        """Everything up to an orderly end."""
        return b"".join(iter(lambda: self.socket.recv(1 << 16), b""))

    def is_cut(self):
        """Whether the connection ends, in any way, with nothing more to read."""
        try:
            return self.socket.recv(1) == b""
        except ConnectionResetError:
            return True

    def is_quiet(self):
        return not select.select([self.socket], [], [], 0.15)[0]

    def close(self):
        self.socket.close()


class Site:
    """A listener that accepts only when the test says so."""

    def __init__(self, address="127.0.0.1", port=0):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self.socket = socket.create_server((address, port), family=family)
        self.socket.settimeout(20)
        self.port = self.socket.getsockname()[1]
        self.authority = f"localhost:{self.port}"
        self.url = f"http://{self.authority}"

    def accept(self):
        return Peer(self.socket.accept()[0])

    def is_untouched(self):
        return not select.select([self.socket], [], [], 0.15)[0]

    def stop_answering(self):
        """Fill the accept queue, so that the kernel ignores further attempts to connect."""
        self.socket.listen(0)
        self._queued = socket.create_connection(self.socket.getsockname())


def connect(port, source="127.0.0.1"):
    loopback = "::1" if ":" in source else "127.0.0.1"
    return Peer(socket.create_connection((loopback, port), source_address=(source, 0)))


def proxy_authorization(task_id, token):
    return f"Proxy-Authorization: Basic {b64encode(f'{task_id}:{token}'.encode()).decode()}\r\n"


class Sandbox:
    """A task with a policy, and connections that speak as it."""

    def __init__(self, broker, task_id, *hosts, **policy):
        self.broker, self.id = broker, task_id
        self.token = broker.allow(task_id, *hosts, **policy)
        self.credentials = proxy_authorization(task_id, self.token)

    def head(self, method, target, headers="", version="1.1"):
        return f"{method} {target} HTTP/{version}\r\n{self.credentials}{headers}\r\n"

    def ask(self, method, target, headers="", body="", version="1.1"):
        return connect(self.broker.port).send(self.head(method, target, headers, version) + body)

    def tunnel(self, site, authority=None):
        client = self.ask("CONNECT", authority or site.authority)
        assert client.head().startswith("HTTP/1.1 200 ")
        return client, site.accept()

    def records(self, count=1):
        return self.broker.audit(self.id, count)

    def outcomes(self, count=1):
        return [(record["decision"], record["reason"]) for record in self.records(count)]


def ok(body="ok"):
    return f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}"


def client_hello(name):
    """What OpenSSL sends first."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    sent = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


def in_records(hello, size):
    """The same handshake, in TLS records of `size` bytes."""
    pieces = [hello[at : at + size] for at in range(5, len(hello), size)]
    return b"".join(hello[:3] + len(piece).to_bytes(2) + piece for piece in pieces)
