"""The members of a code host's JSON that could get round the rules, or that hold a token."""

import re
from collections.abc import Iterable, Mapping

import orjson

from sandgate.egress.http.refusal import Refusal, quoted
from sandgate.egress.keys.headers import is_login_parameter
from sandgate.egress.steps import Bytes

MAX_BODY_BYTES = 1 << 17
_LONGEST_MEMBER = 256


def checked_body(body: Bytes, refused: Mapping[str, str]) -> bytes:
    """Written out again, so that the upstream reads what was checked. Raises Refusal."""
    if len(body) > MAX_BODY_BYTES:
        raise Refusal(413, "the body is too large", f"this request may have {MAX_BODY_BYTES:,} bytes")
    try:
        members = orjson.loads(body)
        text = orjson.dumps(members)
    except orjson.JSONDecodeError, orjson.JSONEncodeError:
        members = None
    if not isinstance(members, dict):
        raise Refusal(400, "the body is not valid JSON", "send the request's fields as one JSON object")
    for name, value in members.items():
        pattern = refused.get(name.casefold())
        if is_login_parameter(name) or (pattern is not None and value is not None and _holds(value, pattern)):
            advice = f"the body's {quoted(name)} asks for more than the credential allows"
            raise Refusal(403, "not in the rules", advice)
    return text


def _holds(value: object, pattern: str) -> bool:
    return not isinstance(value, str) or re.search(pattern, value.replace("\r", "")) is not None


class HiddenMembers:
    """Overwrites their values in a reply."""

    def __init__(self, names: Iterable[str]) -> None:
        self._member = re.compile(rb'("(?:%b)": ?")([\w*-]{1,200})' % "|".join(names).encode())
        self._held = b""

    def feed(self, piece: bytes) -> Iterable[bytes]:
        data = self._member.sub(lambda found: found[1] + b"*" * len(found[2]), self._held + piece)
        self._held = data[-_LONGEST_MEMBER:]
        return (data[:-_LONGEST_MEMBER],)

    def finish(self) -> Iterable[bytes]:
        return (self._held,)

    def held_bytes(self) -> int:
        return len(self._held)
