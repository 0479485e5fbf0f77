"""What each kind of provider must offer to `Tokens`."""

import re
from typing import NamedTuple, Protocol

from sandgate.contract.key_text import MAX_KEY_BYTES


class MintError(Exception):
    """Its text goes to the sandbox, so it quotes nothing that the provider wrote freely."""


class Minted(NamedTuple):
    token: str
    seconds: float
    next_key: str | None = None  # to use in place of the key from now on


class Issuer(Protocol):
    terms: str  # the settings that shape a token; one that was minted on other terms is not used

    def parse(self, content: bytes) -> str:
        """Cleans a key. Raises KeyFileError."""

    async def mint(self, key: str) -> Minted:
        """Raises MintError."""


def checked_token(value: object) -> str:
    """It goes into a header."""
    if not (isinstance(value, str) and len(value) <= MAX_KEY_BYTES and re.fullmatch(r"[!-~]+", value)):
        raise MintError("the provider's answer holds no usable token")
    return value
