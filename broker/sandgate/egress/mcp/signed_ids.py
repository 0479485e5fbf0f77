"""Ties an MCP server's session and event identifiers to the task that received them.

The proof travels in the identifier, so it holds on every replica and after a restart.
"""

import hmac
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Literal
from urllib.parse import quote_from_bytes

from sandgate.egress.keys.sources import Key

Purpose = Literal["session", "event", "endpoint", "refusal"]


class SignedIds:
    """`task_secret` is random, differs for each life of a task, and never reaches a sandbox."""

    __slots__ = ("_key", "_route", "_task_secret")

    def __init__(self, task_secret: str, route: str, key: Key) -> None:
        self._task_secret = task_secret.encode()
        self._route = route
        self._key = key

    def sign(self, purpose: Purpose, value: bytes) -> bytes:
        # The sandbox can decode the value, and some servers put the key in their endpoint's URL.
        for mark, spelling in self._key_marks():
            value = value.replace(spelling, mark)
        payload = urlsafe_b64encode(self._key.mask.apply(value)).rstrip(b"=")
        return payload + b"." + self._signature(purpose, payload)

    def verify(self, purpose: Purpose, signed: bytes) -> bytes | None:
        """The value, or None unless it was signed for this task, route and purpose."""
        payload, _, signature = signed.partition(b".")
        if not hmac.compare_digest(signature, self._signature(purpose, payload)):
            return None
        value = urlsafe_b64decode(payload + b"==")
        for mark, spelling in self._key_marks():
            value = value.replace(mark, spelling)
        return value

    def _key_marks(self) -> list[tuple[bytes, bytes]]:
        key = self._key.value
        return [(b"\0", key), (b"\1", quote_from_bytes(key, safe="").encode())] if key else []

    def _signature(self, purpose: Purpose, payload: bytes) -> bytes:
        message = f"mcp {purpose} {self._route} ".encode() + payload
        return hmac.digest(self._task_secret, message, "sha256")[:16].hex().encode()
