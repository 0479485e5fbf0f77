"""The nftables lock. The image has no nft, so the rules are built from linux/netfilter/nf_tables.h."""

import errno
import socket
import struct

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

TABLE, CHAIN = "sandgate", "output"

NEWTABLE, DELTABLE, NEWCHAIN, NEWRULE = 0, 2, 3, 6
HOOK_OUTPUT = 3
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


def rules(broker: Endpoint) -> list[bytes]:
    accept = expression(
        "immediate", register=number(1, VERDICT_REGISTER), verdict=nested(2, nested(2, number(1, ACCEPT)))
    )
    loopback = meta_is(META_OIF, struct.pack("=I", LOOPBACK_INDEX))
    # By direction, not by "established": that would let a connection opened before the lock go on.
    direction = expression("ct", register=number(1, DATA_REGISTER), key=number(2, CT_DIRECTION))
    reply = direction + equals(bytes([DIRECTION_REPLY]))
    icmpv6 = meta_is(META_L4PROTO, bytes([socket.IPPROTO_ICMPV6]))
    tcp = meta_is(META_L4PROTO, bytes([socket.IPPROTO_TCP]))
    to_broker = (
        meta_is(META_NFPROTO, bytes([NFPROTO[broker.family]]))
        + header_has(NETWORK_HEADER, DESTINATION_OFFSET[broker.family], broker.packed)
        + tcp
        + header_has(TRANSPORT_HEADER, 2, struct.pack("!H", broker.port))
    )
    return [
        loopback + accept,
        to_broker + accept,
        reply + accept,
        *(icmpv6 + header_has(TRANSPORT_HEADER, 0, bytes([kind])) + accept for kind in NEIGHBOUR_DISCOVERY),
        tcp + expression("reject", kind=number(1, REJECT_TCP_RESET)),
        expression(
            "reject", kind=number(1, REJECT_ICMPX), code=attribute(2, bytes([ICMPX_ADMIN_PROHIBITED]))
        ),
    ]


def commands(broker: Endpoint) -> list[Command]:
    table = text(1, TABLE)
    hook = nested(4, number(1, HOOK_OUTPUT), number(2, 0))
    return [
        # Creating the table first lets the deletion succeed whether or not an earlier run left one.
        (NEWTABLE, NLM_F_CREATE, table),
        (DELTABLE, 0, table),
        (NEWTABLE, NLM_F_CREATE, table),
        (NEWCHAIN, NLM_F_CREATE, table + text(3, CHAIN) + hook + number(5, DROP) + text(7, "filter")),
        *(
            (NEWRULE, NLM_F_CREATE | NLM_F_APPEND, table + text(2, CHAIN) + nested(4, rule))
            for rule in rules(broker)
        ),
    ]


def lock(broker: Endpoint) -> None:
    try:
        commit(commands(broker))
    except OSError as error:
        need = (
            "the init container needs uid 0 and NET_ADMIN"
            if error.errno == errno.EPERM
            else "the pod's kernel needs nftables with conntrack and reject"
        )
        raise InitError(
            f"cannot lock the pod's network ({error.strerror}): {need}, or set egress.lock=networkPolicy"
        ) from None
