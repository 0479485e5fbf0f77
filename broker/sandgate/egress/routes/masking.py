"""Hides a key in what an upstream sends back."""

import json
from base64 import b64encode
from collections.abc import Iterable
from urllib.parse import quote

MIN_EMBEDDED_BYTES = 12  # the base64 of less could be in any image


def _inside_base64(secret: bytes) -> set[bytes]:
    """The characters that the secret alone decides, at each of the three places where it can start."""
    if len(secret) < MIN_EMBEDDED_BYTES:
        return set()
    return {
        b64encode(bytes(shift) + secret)[-(-shift * 4 // 3) : (shift + len(secret)) * 4 // 3]
        for shift in range(3)
    }


def spellings(secret: str) -> set[bytes]:
    """The secret as servers echo it: plain, in a JSON string, in a URL and in base64."""
    in_json = json.dumps(secret)[1:-1]
    texts = {secret, in_json, in_json.replace("/", r"\/"), quote(secret), quote(secret, safe="")}
    plain = secret.encode()
    return {text.encode() for text in texts} | {b64encode(plain).rstrip(b"=")} | _inside_base64(plain)


class Mask:
    """Overwrites secrets with as many asterisks, so that a declared length stays true."""

    def __init__(self, secrets: Iterable[str]) -> None:
        found = {spelling for secret in secrets for spelling in spellings(secret)}
        self._spellings = sorted(found, key=len, reverse=True)
        self._longest = max(map(len, found), default=1)

    def apply(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            if spelling in data:
                data = data.replace(spelling, b"*" * len(spelling))
        return data

    def undecided_from(self, data: bytes) -> int:
        """Where a secret could start that the end of `data` cuts short.

        What the bytes look like must not count: a client that had a guess echoed would learn, from how
        much is held back, whether the key starts with it. No secret holds a line end, so events never wait.
        """
        earliest = max(0, len(data) - self._longest + 1)
        return max(earliest, data.rfind(b"\n", earliest) + 1, data.rfind(b"\r", earliest) + 1)


class MaskedStream:
    """Masks a body that arrives in pieces."""

    __slots__ = ("_held", "_mask")

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._held = b""

    def feed(self, piece: bytes) -> bytes:
        data = self._mask.apply(self._held + piece)
        cut = self._mask.undecided_from(data)
        self._held = data[cut:]
        return data[:cut]

    def finish(self) -> bytes:
        return self._held
