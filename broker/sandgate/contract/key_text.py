"""What counts as a key. The deploy role links to this file, so it uses the standard library alone."""

import re

MAX_KEY_BYTES = 16_384


class KeyFileError(ValueError):
    """The message names the fault and never quotes the file."""


def parse_key(content: bytes, prefix: str = "") -> str:
    if len(content) > MAX_KEY_BYTES:
        raise KeyFileError(f"is larger than {MAX_KEY_BYTES} bytes")
    key = content.decode("utf-8-sig", errors="replace").strip()
    if not key:
        raise KeyFileError("is empty")
    if not (key.isascii() and key.isprintable()):
        raise KeyFileError("must hold one line of ASCII text, saved as UTF-8")
    if key[0] in "\"'" or re.match(r"(export +)?[A-Z_]*(KEY|TOKEN) *[=:] *[^=]", key):
        raise KeyFileError("must hold the key alone, with no quotes or variable name")
    return key.removeprefix(prefix) if prefix.endswith(" ") else key
