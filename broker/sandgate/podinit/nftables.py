"""The nftables lock. The image has no nft, so the rules are built from linux/netfilter/nf_tables.h."""

import errno
import socket
import struct

from sandgate.contract import connector
from sandgate.podinit.endpoint import Endpoint, InitError
from sandgate.podinit.netlink import (
    NLM_F_APPEND,
    NLM_F_CREATE,
    Command,
    attribute,
    commit,
    nested,
    number,
    text,
)

TABLE = "sandgate"

NEWTABLE, DELTABLE, NEWCHAIN, NEWRULE = 0, 2, 3, 6
HOOK_OUTPUT, HOOK_POSTROUTING = 3, 4
NAT_PRIORITY, FILTER_PRIORITY = -100, 0
DROP, ACCEPT = 0, 1
VERDICT_REGISTER, DATA_REGISTER = 0, 1
META_OIF, META_NFPROTO, META_L4PROTO = 5, 15, 16
NETWORK_HEADER, TRANSPORT_HEADER = 1, 2
CT_DIRECTION, DIRECTION_REPLY = 1, 1
REJECT_TCP_RESET, REJECT_ICMPX, ICMPX_ADMIN_PROHIBITED = 1, 2, 3
LOOPBACK_INDEX = 1
NFPROTO = {socket.AF_INET: 2, socket.AF_INET6: 10}
DESTINATION_OFFSET = {socket.AF_INET: 16, socket.AF_INET6: 24}
NEIGHBOUR_DISCOVERY = (133, 135, 136)  # router solicitation, neighbour solicitation and advertisement


def expression(name: str, **attributes: bytes) -> bytes:
    """One step of a rule. The keywords only say what each numbered attribute means."""
    return nested(1, text(1, name), nested(2, *attributes.values()))


def equals(value: bytes) -> bytes:
    return expression(
        "cmp", register=number(1, DATA_REGISTER), equal=number(2, 0), data=nested(3, attribute(1, value))
    )


def meta_is(key: int, value: bytes) -> bytes:
    return expression("meta", register=number(1, DATA_REGISTER), key=number(2, key)) + equals(value)


def header_has(header: int, offset: int, value: bytes) -> bytes:
    load = expression(
        "payload",
        register=number(1, DATA_REGISTER),
        base=number(2, header),
        offset=number(3, offset),
        length=number(4, len(value)),
    )
    return load + equals(value)


def verdict(code: int) -> bytes:
    return expression(
        "immediate", register=number(1, VERDICT_REGISTER), verdict=nested(2, nested(2, number(1, code)))
    )


def to_address(family: socket.AddressFamily, leading_bytes: bytes) -> bytes:
    return meta_is(META_NFPROTO, bytes([NFPROTO[family]])) + header_has(
        NETWORK_HEADER, DESTINATION_OFFSET[family], leading_bytes
    )


def to_port(port: int) -> bytes:
    return header_has(TRANSPORT_HEADER, 2, struct.pack("!H", port))


LOOPBACK = meta_is(META_OIF, struct.pack("=I", LOOPBACK_INDEX))
TCP = meta_is(META_L4PROTO, bytes([socket.IPPROTO_TCP]))
TO_LOCALHOST = to_address(socket.AF_INET, socket.inet_aton("127.0.0.1"))


def filters(to_broker: bytes, redirected: bool) -> list[bytes]:
    accept = verdict(ACCEPT)
    # By direction, not by "established": that would let a connection opened before the lock go on.
    direction = expression("ct", register=number(1, DATA_REGISTER), key=number(2, CT_DIRECTION))
    reply = direction + equals(bytes([DIRECTION_REPLY]))
    icmpv6 = meta_is(META_L4PROTO, bytes([socket.IPPROTO_ICMPV6]))
    return [
        LOOPBACK + accept,
        # At this hook a redirected packet still shows the link that it would have left by.
        *([TO_LOCALHOST + TCP + to_port(connector.PORT) + accept] if redirected else []),
        to_broker + accept,
        reply + accept,
        *(icmpv6 + header_has(TRANSPORT_HEADER, 0, bytes([kind])) + accept for kind in NEIGHBOUR_DISCOVERY),
        TCP + expression("reject", kind=number(1, REJECT_TCP_RESET)),
        expression(
            "reject", kind=number(1, REJECT_ICMPX), code=attribute(2, bytes([ICMPX_ADMIN_PROHIBITED]))
        ),
    ]


def redirections(to_broker: bytes) -> list[bytes]:
    port = nested(2, attribute(1, struct.pack("!H", connector.PORT)))
    redirect = expression("immediate", register=number(1, DATA_REGISTER), value=port) + expression(
        "redir", port=number(1, DATA_REGISTER)
    )
    udp = meta_is(META_L4PROTO, bytes([socket.IPPROTO_UDP]))
    return [
        to_address(socket.AF_INET, socket.inet_aton(connector.RESOLVER)) + udp + to_port(53) + redirect,
        # In case the cluster's own addresses are in the placeholders' range.
        LOOPBACK + verdict(ACCEPT),
        to_broker + verdict(ACCEPT),
        to_address(socket.AF_INET, bytes([connector.PLACEHOLDER_OCTET])) + TCP + redirect,
    ]


def chain(name: str, kind: str, hook: int, policy: int, rules: list[bytes]) -> list[Command]:
    table = text(1, TABLE)
    priority = NAT_PRIORITY if kind == "nat" else FILTER_PRIORITY
    place = nested(4, number(1, hook), number(2, priority % 2**32))
    return [
        (NEWCHAIN, NLM_F_CREATE, table + text(3, name) + place + number(5, policy) + text(7, kind)),
        *((NEWRULE, NLM_F_CREATE | NLM_F_APPEND, table + text(2, name) + nested(4, rule)) for rule in rules),
    ]


def commands(broker: Endpoint, redirect: bool) -> list[Command]:
    table = text(1, TABLE)
    to_broker = to_address(broker.family, broker.packed) + TCP + to_port(broker.port)
    # Creating the table first lets the deletion succeed whether or not an earlier run left one.
    made = [(NEWTABLE, NLM_F_CREATE, table), (DELTABLE, 0, table), (NEWTABLE, NLM_F_CREATE, table)]
    made += chain("output", "filter", HOOK_OUTPUT, DROP, filters(to_broker, redirect))
    if redirect:
        made += chain("connector", "nat", HOOK_OUTPUT, ACCEPT, redirections(to_broker))
        # A socket that is bound to a link would send its redirected packets to the node's own loopback.
        stay_local = [LOOPBACK + verdict(ACCEPT), TO_LOCALHOST + verdict(DROP)]
        made += chain("leaving", "filter", HOOK_POSTROUTING, ACCEPT, stay_local)
    return made


def lock(broker: Endpoint, redirect: bool) -> None:
    try:
        commit(commands(broker, redirect))
    except OSError as error:
        need = (
            "the init container needs uid 0 and NET_ADMIN"
            if error.errno == errno.EPERM
            else "the pod's kernel needs nftables with conntrack and reject, and NAT for connector.enabled"
        )
        raise InitError(
            f"cannot lock the pod's network ({error.strerror}): {need}, or set egress.lock=networkPolicy"
        ) from None
