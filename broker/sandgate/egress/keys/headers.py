"""Where a client puts its token, and which headers cross the broker."""

import re
from functools import lru_cache
from urllib.parse import unquote_plus

from sandgate.egress.http.refusal import Headers

TOKEN_HEADERS = (b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key")
JSON_TYPE = (b"content-type", b"application/json")

_NOT_SENT = frozenset(
    [
        *(b"cookie", b"expect", b"sudo"),
        # These would change the method, path or host after it was checked.
        *(b"x-http-method-override", b"x-http-method", b"x-method-override"),
        *(b"x-original-url", b"x-original-uri", b"x-rewrite-url", b"x-host", b"x-real-ip", b"forwarded"),
        # These would change how the body is read.
        *(b"content-length", b"transfer-encoding"),
        # These would choose another of the key's accounts.
        *(b"openai-organization", b"openai-project", b"anthropic-workspace-id", b"x-dashscope-workspace"),
        *(b"x-goog-user-project", b"x-guploader-uploadid", b"x-amzn-bedrock-projectidentifier"),
        # This would take the token counts out of a reply.
        b"x-goog-fieldmask",
    ]
)
# These would let a client get a key back in a form that cannot be masked.
_UNMASKABLE = frozenset(
    [
        b"accept-encoding",
        b"accept-charset",
        b"range",
        b"if-range",
        b"request-range",
        b"sec-websocket-extensions",
    ]
)
_LOGIN_HEADER = re.compile(
    rb"(?:x-forwarded|impersonate|x-webauth|x-auth-request|(?:x-)?remote)-.*|x-jfrog-art-api"
    rb"|.*(?:authorization|password|api-?(?:key|secret)|subscription-key)"
    rb"|(?:.*-)?(?:auth|access|private|job|deploy|api|app|session|security|vault)-?(?:token|key)|(?:x-)?(?:auth|token)"
)
_LOGIN_PARAMETER = re.compile(
    r"(?:(?:access|private|job|auth|oauth|bearer|api)[-_]?)?token|api[-_]?key|client_secret|sudo|_method"
)
_CHARSET = re.compile(rb";\s*charset[^;,]*", re.IGNORECASE)
NOT_RETURNED = frozenset([b"content-length", b"set-cookie", b"alt-svc", b"content-encoding"])


def header(headers: Headers, wanted: bytes) -> bytes | None:
    for name, value in headers:
        if name == wanted:
            return value
    return None


def request_headers(
    headers: Headers, token: bytes, key_header: bytes, verbatim: bool, is_masked: bool
) -> Headers:
    """Some servers take a character set from Accept."""
    return [
        (name, _CHARSET.sub(b"", value) if name == b"accept" else value)
        for name, value in headers
        if _is_sent(name, key_header, verbatim, is_masked) and token not in value and token not in name
    ]


@lru_cache(maxsize=256)
def _is_sent(name: bytes, key_header: bytes, verbatim: bool, is_masked: bool) -> bool:
    """Some servers read an underscore in a name as a hyphen."""
    plain = name.replace(b"_", b"-")
    if plain in _NOT_SENT or plain == key_header.replace(b"_", b"-") or _LOGIN_HEADER.fullmatch(plain):
        return False
    if plain == b"content-encoding":
        return verbatim and name == plain
    return not (is_masked and plain in _UNMASKABLE)


def is_login_parameter(name: str) -> bool:
    """PHP and Rails read `token[]` and ` token` as `token`."""
    return _LOGIN_PARAMETER.fullmatch(name.strip(" []").partition("[")[0].casefold()) is not None


def without_logins(query: str) -> str:
    """Some servers also split a query at semicolons."""
    return "&".join(
        pair
        for pair in query.split("&")
        if not any(is_login_parameter(unquote_plus(part.partition("=")[0])) for part in pair.split(";"))
    )


def as_json(headers: Headers) -> Headers:
    """What was checked as UTF-8 JSON must not be read as a form, or in another character set."""
    return with_type(headers, JSON_TYPE[1])


def with_type(headers: Headers, content_type: bytes) -> Headers:
    others = [pair for pair in headers if pair[0] not in (b"content-type", b"content_type")]
    return [*others, (b"content-type", content_type)]


def content_codings(headers: Headers) -> list[bytes]:
    listed = b",".join([value for name, value in headers if name == b"content-encoding"]).lower()
    return [coding for coding in listed.replace(b",", b" ").split() if coding != b"identity"]
