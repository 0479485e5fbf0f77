"""Opens sockets to upstreams: resolve once, check each address, dial one that passed."""

import asyncio
import errno
import os
import socket
import ssl
from base64 import b64encode
from collections.abc import Sequence
from functools import lru_cache

from sandgate.contract.hosts import is_address, join_authority
from sandgate.egress.config import Config
from sandgate.egress.connecting import Connecting, family_of
from sandgate.egress.decisions import address_refused
from sandgate.egress.exchange import Origin, UpstreamError, unreachable
from sandgate.egress.guard import AddressGuard, effective_address
from sandgate.egress.messages import ResponseReader
from sandgate.egress.reactor import Channel, Reactor
from sandgate.egress.resolver import Resolver
from sandgate.egress.state import Task
from sandgate.egress.tls import secure
from sandgate.egress.tls_bridge import as_plain_socket


def _is_local(address: str) -> bool:
    """Whether this machine has the address. Binding sends nothing."""
    try:
        with socket.socket(family_of(address)) as probe:
            probe.bind((address, 0))
    except OSError as error:  # out of descriptors, say, we cannot tell
        return error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
    return True


def _is_loopback(host: str) -> bool:
    return effective_address(host).is_loopback if is_address(host) else host == "localhost"


def failed(origin: Origin, error_number: int | None) -> UpstreamError:
    return unreachable(origin, os.strerror(error_number or errno.EIO))


class Dialer:
    def __init__(self, config: Config, reactor: Reactor) -> None:
        self._reactor = reactor
        control = config.control_listen
        self._guard = AddressGuard(
            config.allow_networks,
            config.allow_private_hosts,
            own_ports=(config.listen.port, control.port),
            shared_control_port=None if _is_loopback(control.host) else control.port,
        )
        self._permitted = lru_cache(maxsize=1024)(self._check)
        self._proxy = config.upstream_proxy
        self._resolver = Resolver()
        self._ca_file = str(config.ca_file) if config.ca_file else None
        self.timeout = config.limits.connect_seconds
        self.proxy_authorization = (
            b"Proxy-Authorization: Basic %b\r\n" % b64encode(self._proxy.credentials.encode())
            if self._proxy and self._proxy.credentials
            else b""
        )

    def uses_proxy(self, origin: Origin) -> bool:
        return self._proxy is not None and origin.host not in self._guard.private_hosts

    def known_addresses(self, origin: Origin) -> Sequence[str] | None:
        """The checked addresses, if the origin can be dialled with no more ado. Raises Refusal."""
        addresses = None if self.uses_proxy(origin) else self._resolver.known(origin.host)
        return addresses and self._permitted(origin, addresses)

    def timed_out(self, origin: Origin) -> UpstreamError:
        return unreachable(origin, f"no connection within {self.timeout:g} s", 504)

    async def dial(self, origin: Origin, task: Task | None, tunnel: bool = True) -> socket.socket:
        """A socket to the origin; without `tunnel`, perhaps only to the corporate proxy. Raises Refusal.

        `task` is None for an origin that the operator named, which the address guard does not check.
        """
        try:
            async with asyncio.timeout(self.timeout):
                if self.uses_proxy(origin):
                    return await self._dial_proxy(origin, task, tunnel)
                return await self._connect(await self._addresses(origin, task), origin.port)
        except TimeoutError:
            raise self.timed_out(origin) from None
        except socket.gaierror as error:
            raise unreachable(origin, f"name look-up failed ({error.strerror})") from None
        except OSError as error:
            raise failed(origin, error.errno) from None

    async def secure(self, connection: socket.socket, origin: Origin) -> ssl.SSLSocket:
        return await secure(self._reactor, connection, origin, self._ca_file, self.timeout)

    def close(self) -> None:
        self._resolver.close()

    async def _addresses(self, origin: Origin, task: Task | None) -> Sequence[str]:
        addresses = await self._resolver.resolve(origin.host, task)
        return addresses if task is None else self._permitted(origin, addresses)

    def _check(self, origin: Origin, addresses: Sequence[str]) -> Sequence[str]:
        host, port = origin.host, origin.port
        own_port = port in self._guard.own_ports
        objections = [
            self._guard.objection(host, each, port, own_port and _is_local(each)) for each in addresses
        ]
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
        connection = await self._connect(await self._resolver.resolve(host, None), port)
        if self._proxy.tls:
            secured = await self.secure(connection, Origin(host, port, tls=True))
            connection = as_plain_socket(self._reactor, secured) if tunnel else secured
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

    async def _connect(self, addresses: Sequence[str], port: int) -> socket.socket:
        outcome: asyncio.Future[socket.socket] = self._reactor.loop.create_future()

        def done(result: Channel | int) -> None:
            if outcome.cancelled():
                if isinstance(result, Channel):
                    result.close()
            elif isinstance(result, Channel):
                connection = socket.socket(fileno=result.release().detach())
                connection.setblocking(False)
                outcome.set_result(connection)
            else:
                outcome.set_exception(OSError(result, os.strerror(result)))

        connecting = Connecting(self._reactor, addresses, port, done)
        try:
            connecting.start()
            return await outcome
        finally:
            connecting.cancel()
