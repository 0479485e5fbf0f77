"""An address and port that the init step was told about. Never a name: the pod has no DNS yet."""

import socket


class InitError(Exception):
    """The pod must not start. The text is the one-line cause."""


class Endpoint:
    def __init__(self, variable: str, text: str) -> None:
        """Read `ip:port` or `[v6]:port`."""
        host, _, port = text.strip().rpartition(":")
        bracketed = host.startswith("[") and host.endswith("]")
        self.family = socket.AF_INET6 if bracketed else socket.AF_INET
        self.host = host[1:-1] if bracketed else host
        try:
            self.packed = socket.inet_pton(self.family, self.host)
            self.port = int(port)
        except OSError, ValueError:
            raise InitError(f"{variable} must be ip:port or [ipv6]:port, not {text!r}") from None
        if not 0 < self.port < 65536:
            raise InitError(f"{variable}: a port is between 1 and 65535, not {self.port}")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if self.family == socket.AF_INET6 else f"{self.host}:{self.port}"

    def connect(self, timeout: float) -> socket.socket:
        connection = socket.socket(self.family)
        connection.settimeout(timeout)
        try:
            connection.connect((self.host, self.port))
        except OSError:
            connection.close()
            raise
        return connection
