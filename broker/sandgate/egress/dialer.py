"""Opens sockets to upstreams: resolve once, check each address, dial one that passed."""

import asyncio
import os
import socket
from base64 import b64encode
from collections.abc import Sequence
from functools import lru_cache

import aiohappyeyeballs

from sandgate.egress.config import Config
from sandgate.egress.decisions import address_refused
from sandgate.egress.exchange import Origin, UpstreamError
from sandgate.egress.guard import AddressGuard, effective_address
from sandgate.egress.hosts import is_address, join_authority
from sandgate.egress.messages import ResponseReader
from sandgate.egress.resolver import Resolver
from sandgate.egress.state import Task

NEXT_ADDRESS_SECONDS = 0.25


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _is_local(address: str) -> bool:
    """Whether this machine has the address. Binding sends nothing."""
    try:
        with socket.socket(_family(address)) as probe:
            probe.bind((address, 0))
    except OSError:
        return False
    return True


def _is_loopback(host: str) -> bool:
    return effective_address(host).is_loopback if is_address(host) else host == "localhost"


def unreachable(origin: Origin, cause: str, status: int = 502) -> UpstreamError:
    where = join_authority(origin.host, origin.port)
    return UpstreamError(status, "upstream unreachable", f"cannot reach {where}: {cause}")


class Dialer:
    def __init__(self, config: Config) -> None:
        control = config.control_listen
        self._guard = AddressGuard(
            config.allow_networks,
            config.allow_private_hosts,
            own_ports=(config.listen.port, control.port),
            shared_control_port=None if _is_loopback(control.host) else control.port,
        )
        self._objection = lru_cache(maxsize=1024)(self._guard.objection)
        self._proxy = config.upstream_proxy
        self._resolver = Resolver()
        self.timeout = config.limits.connect_seconds
        self.proxy_authorization = (
            b"Proxy-Authorization: Basic %b\r\n" % b64encode(self._proxy.credentials.encode())
            if self._proxy and self._proxy.credentials
            else b""
        )

    def uses_proxy(self, origin: Origin) -> bool:
        return self._proxy is not None and origin.host not in self._guard.private_hosts

    async def dial(self, origin: Origin, task: Task | None, tunnel: bool = True) -> socket.socket:
        """A socket to the origin; without `tunnel`, perhaps only to the corporate proxy. Raises Refusal.

        `task` is None for an origin that the operator named, which the address guard does not check.
        """
        try:
            async with asyncio.timeout(self.timeout):
                if self.uses_proxy(origin):
                    return await self._dial_proxy(origin, task, tunnel)
                return await _connect(await self._addresses(origin, task), origin.port)
        except TimeoutError:
            raise unreachable(origin, f"no connection within {self.timeout:g} s", 504) from None
        except socket.gaierror as error:
            raise unreachable(origin, f"name look-up failed ({error.strerror})") from None
        except OSError as error:
            raise unreachable(
                origin, os.strerror(error.errno) if error.errno else "no address answers"
            ) from None

    def close(self) -> None:
        self._resolver.close()

    async def _addresses(self, origin: Origin, task: Task | None) -> Sequence[str]:
        host, port = origin.host, origin.port
        addresses = await self._resolver.resolve(host, task)
        if task is None:
            return addresses
        own_port = port in self._guard.own_ports
        objections = [self._objection(host, each, port, own_port and _is_local(each)) for each in addresses]
        if all(objections):
            raise address_refused(min(map(str, objections)), origin)
        return [each for each, objection in zip(addresses, objections, strict=True) if not objection]

    async def _dial_proxy(self, origin: Origin, task: Task | None, tunnel: bool) -> socket.socket:
        assert self._proxy
        try:
            if task is not None:
                await self._addresses(origin, task)
        except socket.gaierror:
            pass  # behind a corporate proxy, outside names often resolve only there
        host, port = self._proxy.address
        connection = await _connect(await self._resolver.resolve(host, None), port)
        try:
            if tunnel:
                await self._ask_for_tunnel(connection, origin)
        except BaseException:
            connection.close()
            raise
        return connection

    async def _ask_for_tunnel(self, connection: socket.socket, origin: Origin) -> None:
        loop = asyncio.get_running_loop()
        where = join_authority(origin.host, origin.port).encode()
        await loop.sock_sendall(
            connection,
            b"CONNECT %b HTTP/1.1\r\nHost: %b\r\n%b\r\n" % (where, where, self.proxy_authorization),
        )
        reply = ResponseReader()
        reply.expect(head_only=True)
        while not reply.status:
            try:
                byte = connection.recv(1)  # any more could belong to the tunnel
            except BlockingIOError:
                byte = await loop.sock_recv(connection, 1)
            if not byte:
                raise unreachable(origin, "the upstream proxy closed the connection")
            reply.feed(byte)
        reply.close()
        if not 200 <= reply.status < 300:
            raise unreachable(origin, f"the upstream proxy answered {reply.status}")


async def _connect(addresses: Sequence[str], port: int) -> socket.socket:
    connection = await aiohappyeyeballs.start_connection(
        [(_family(each), socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (each, port)) for each in addresses],
        happy_eyeballs_delay=NEXT_ADDRESS_SECONDS,
    )
    tune(connection)
    return connection


def tune(connection: socket.socket) -> None:
    """Send small writes at once, and notice a peer that has vanished. Accepted sockets inherit this."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
