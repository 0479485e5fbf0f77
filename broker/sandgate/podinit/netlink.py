"""Sends one nftables transaction to the kernel. Numbers are from linux/netlink.h and nfnetlink.h."""

import os
import socket
import struct

NETLINK_NETFILTER = 12
NFNL_SUBSYS_NFTABLES = 10
NFNL_MSG_BATCH_BEGIN, NFNL_MSG_BATCH_END = 16, 17
NFPROTO_INET = 1
NLM_F_REQUEST, NLM_F_ACK, NLM_F_CREATE, NLM_F_APPEND = 0x1, 0x4, 0x400, 0x800
NLA_F_NESTED = 0x8000
HEADER = struct.Struct("=IHHII")

Command = tuple[int, int, bytes]  # message type, flags, attributes


def attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def number(kind: int, value: int) -> bytes:
    return attribute(kind, struct.pack("!I", value))


def text(kind: int, value: str) -> bytes:
    return attribute(kind, value.encode() + b"\0")


def nested(kind: int, *attributes: bytes) -> bytes:
    return attribute(kind | NLA_F_NESTED, b"".join(attributes))


def message(kind: int, flags: int, family: int, resource: int, attributes: bytes = b"") -> bytes:
    body = struct.pack("!BBH", family, 0, resource) + attributes
    return HEADER.pack(HEADER.size + len(body), kind, NLM_F_REQUEST | flags, 0, 0) + body


def commit(commands: list[Command]) -> None:
    """Apply all the commands to the inet family, or none of them. Raises OSError."""
    batch = [
        message(NFNL_MSG_BATCH_BEGIN, 0, socket.AF_UNSPEC, NFNL_SUBSYS_NFTABLES),
        *(
            message(NFNL_SUBSYS_NFTABLES << 8 | kind, flags | NLM_F_ACK, NFPROTO_INET, 0, attributes)
            for kind, flags, attributes in commands
        ),
        message(NFNL_MSG_BATCH_END, 0, socket.AF_UNSPEC, NFNL_SUBSYS_NFTABLES),
    ]
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_NETFILTER) as link:
        link.send(b"".join(batch))
        # The kernel answers before send() returns. A failed commit adds an answer, so read them all.
        link.setblocking(False)
        answers = 0
        try:
            while reply := link.recv(65536):
                (error,) = struct.unpack_from("=i", reply, HEADER.size)
                if error:
                    raise OSError(-error, os.strerror(-error))
                answers += 1
        except BlockingIOError:
            pass
    if answers != len(commands):
        raise OSError(0, f"the kernel acknowledged {answers} of {len(commands)} commands")
