"""Hides a key in what an upstream sends back."""

import json
from base64 import b64encode
from collections.abc import Iterable
from urllib.parse import quote


def spellings(secret: str) -> set[bytes]:
    """The secret as servers echo it: plain, in a JSON string, in a URL and in base64."""
    in_json = json.dumps(secret)[1:-1]
    texts = {secret, in_json, in_json.replace("/", r"\/"), quote(secret), quote(secret, safe="")}
    return {text.encode() for text in texts} | {b64encode(secret.encode()).rstrip(b"=")}


class Mask:
    """Overwrites secrets with as many asterisks, so that a declared length stays true."""

    def __init__(self, secrets: Iterable[str]) -> None:
        found = {spelling for secret in secrets for spelling in spellings(secret)}
        self._spellings = sorted(found, key=len, reverse=True)

    def apply(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            if spelling in data:
                data = data.replace(spelling, b"*" * len(spelling))
        return data

    def undecided_from(self, data: bytes) -> int:
        """Where the end of `data` starts to look like the beginning of a secret."""
        earliest = len(data)
        if data.endswith(b"\n"):  # no secret holds a line end, so a finished event never waits
            return earliest
        for spelling in self._spellings:
            start = data.find(spelling[0], max(0, len(data) - len(spelling) + 1), earliest)
            while start >= 0 and not spelling.startswith(data[start:]):
                start = data.find(spelling[0], start + 1, earliest)
            if start >= 0:
                earliest = start
        return earliest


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
