"""Where a client puts its token, and which headers cross the broker."""

import re

from sandgate.egress.http.refusal import Headers

TOKEN_HEADERS = (b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key")
JSON_TYPE = (b"content-type", b"application/json")

_NOT_SENT = frozenset(
    [
        *TOKEN_HEADERS,
        *(b"cookie", b"expect"),
        # These would let a client get a key back in a form that cannot be masked.
        *(b"accept-encoding", b"accept-charset", b"range", b"if-range"),
        # These would change the method, path or host after it was checked.
        *(b"x-http-method-override", b"x-http-method", b"x-method-override"),
        *(b"x-original-url", b"x-original-uri", b"x-rewrite-url", b"x-host", b"x-real-ip", b"forwarded"),
        # These would change how the body is read.
        *(b"content-encoding", b"content-length", b"transfer-encoding"),
        # These would choose another of the key's accounts.
        *(b"openai-organization", b"openai-project", b"anthropic-workspace-id", b"x-dashscope-workspace"),
    ]
)
_CHARSET = re.compile(rb";\s*charset[^;,]*", re.IGNORECASE)
NOT_RETURNED = frozenset([b"content-length", b"set-cookie", b"alt-svc", b"content-encoding"])


def header(headers: Headers, wanted: bytes) -> bytes | None:
    for name, value in headers:
        if name == wanted:
            return value
    return None


def request_headers(headers: Headers, token: bytes, key_header: bytes) -> Headers:
    """Some servers read an underscore in a name as a hyphen, and some take a character set from Accept."""
    key_header = key_header.replace(b"_", b"-")
    return [
        (name, _CHARSET.sub(b"", value) if name == b"accept" else value)
        for name, value in headers
        if (plain := name.replace(b"_", b"-")) not in _NOT_SENT
        and not plain.startswith(b"x-forwarded-")
        and plain != key_header
        and token not in value
        and token not in name
    ]


def as_json(headers: Headers) -> Headers:
    """What was checked as UTF-8 JSON must not be read as a form, or in another character set."""
    return [*(pair for pair in headers if pair[0] not in (b"content-type", b"content_type")), JSON_TYPE]


def content_codings(headers: Headers) -> list[bytes]:
    listed = b",".join([value for name, value in headers if name == b"content-encoding"]).lower()
    return [coding for coding in listed.replace(b",", b" ").split() if coding != b"identity"]
