"""The spellings in which a secret can come back to a sandbox."""

import json
from base64 import b64encode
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
    """The secret as programs echo it: plain, in a JSON string, in a URL and in base64.

    A binary secret is given as `os.fsdecode` would spell it.
    """
    plain, in_json = secret.encode(errors="surrogateescape"), json.dumps(secret)[1:-1]
    texts = {in_json, in_json.replace("/", r"\/"), quote(plain), quote(plain, safe="")}
    return {plain, b64encode(plain).rstrip(b"="), *map(str.encode, texts), *_inside_base64(plain)}
