"""A key store of trusted certificates in JKS, which every Java reads whatever its default type."""

import hashlib
import struct

MAGIC, VERSION, TRUSTED_CERTIFICATE = 0xFEEDFEED, 2, 2
SALT = b"Mighty Aphrodite"  # the format's own


def key_store(certificates: list[bytes], password: str) -> bytes:
    """Of certificates in DER."""
    parts = [struct.pack("!III", MAGIC, VERSION, len(certificates))]
    for number, der in enumerate(certificates):
        parts += [
            struct.pack("!I", TRUSTED_CERTIFICATE),
            text(f"authority-{number}"),
            struct.pack("!Q", 0),  # when it was added
            text("X.509"),
            struct.pack("!I", len(der)),
            der,
        ]
    body = b"".join(parts)
    return body + hashlib.sha1(password.encode("utf-16-be") + SALT + body, usedforsecurity=False).digest()


def text(ascii_text: str) -> bytes:
    return struct.pack("!H", len(ascii_text)) + ascii_text.encode("ascii")
