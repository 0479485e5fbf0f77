"""The process: its listeners, and the order in which it starts and stops."""

import asyncio
import gc
import logging
import os
import signal
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial

from prometheus_client import Gauge

from sandgate.egress.client import Client
from sandgate.egress.config import Address, Config
from sandgate.egress.gate import Gate
from sandgate.egress.reactor import Reactor, Socket, tune
from sandgate.egress.routes import Routes
from sandgate.egress.state import StartError, State
from sandgate.egress.stream import Acceptor
from sandgate.egress.tls import client_context

log = logging.getLogger(__name__)

TCP_NOTSENT_LOWAT = 25  # Linux has had it since 3.12; a Python built on older headers has no name for it
BACKLOG = 4096
UNSENT_BYTES = 1 << 17  # a short kernel queue makes downloads steadier, and a stalled reader cheaper
YOUNG_OBJECTS = 5000  # more than one round of requests allocates, nearly all of which it frees again


def _canary(connection: Socket, _address: str) -> None:
    """A sandbox that can connect here is not confined by its NetworkPolicy."""
    connection.close()


def _listen(
    key: str, address: Address, reactor: Reactor, accepted: Callable[[Socket, str], object]
) -> Acceptor:
    ipv6 = ":" in address.host
    try:
        listener = socket.create_server(
            tuple(address),
            family=socket.AF_INET6 if ipv6 else socket.AF_INET,
            backlog=BACKLOG,
            dualstack_ipv6=ipv6,
        )
    except (OSError, ValueError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise StartError(f"{key}: cannot listen on {address}: {cause}") from None
    tune(listener)
    listener.setsockopt(socket.IPPROTO_TCP, TCP_NOTSENT_LOWAT, UNSENT_BYTES)
    return Acceptor(reactor, listener, accepted)


def prepare(config: Config, api_key: str) -> tuple[State, Routes]:
    """All of the start that a running broker cannot notice: no port, and no database. Raises StartError."""
    state = State(
        database_url=config.database,
        api_key=api_key,
        control_address=config.control_listen,
        audit_retention_days=config.audit_retention_days,
        llm_routes=config.llm.keys(),
        mcp_routes=config.mcp.keys(),
    )
    try:
        if config.ca_file:
            client_context(None, str(config.ca_file))
    except OSError as error:
        raise StartError(f"ca_file {config.ca_file}: {error.strerror}") from None
    try:
        return state, Routes(config.llm, config.mcp, state)
    except ValueError as error:
        raise StartError(str(error)) from None


async def serve(config: Config, state: State, routes: Routes) -> None:
    """Run until SIGTERM or SIGINT; a second one cuts the drain short. Raises StartError."""
    stop, hurry = asyncio.Event(), asyncio.Event()
    gate = Gate(config, state, routes)
    Gauge(
        "sandgate_egress_connections", "Open connections from sandboxes.", registry=state.metrics
    ).set_function(lambda: sum(1 for _ in gate.clients()))
    async with AsyncExitStack() as running:
        await state.start()
        running.push_async_callback(state.stop)
        for number in (signal.SIGTERM, signal.SIGINT):
            gate.loop.add_signal_handler(number, lambda: (hurry if stop.is_set() else stop).set())
        if config.canary_listen:
            running.callback(_listen("canary_listen", config.canary_listen, gate.reactor, _canary).close)
        proxy = _listen("listen", config.listen, gate.reactor, partial(Client, gate))
        gc.freeze()  # the collector need not walk the libraries again and again
        gc.set_threshold(YOUNG_OBJECTS)
        log.info("proxy on %s, control API on %s", config.listen, config.control_listen)
        await stop.wait()
        proxy.close()
        log.info("draining for up to %g s", config.drain_seconds)
        await gate.drain(config.drain_seconds, hurry)
