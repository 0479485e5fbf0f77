"""A request to AWS with the sandbox's signature taken off. What is checked is what is signed and sent."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, unquote

from sandgate.egress.http.refusal import Headers, Refusal

MAX_PARAMETERS = 256
# Of both versions of the signature, in a header, a query or a form.
SIGNATURE_FIELDS = frozenset(
    [
        *("authorization", "x-amz-algorithm", "x-amz-credential", "x-amz-date", "x-amz-expires"),
        *("x-amz-signedheaders", "x-amz-signature", "x-amz-security-token", "x-amz-region-set"),
        *("awsaccesskeyid", "signature", "signaturemethod", "signatureversion", "securitytoken"),
    ]
)
# Any other header passes only if the operation's model names it.
COMMON_HEADERS = frozenset(
    ["accept", "content-type", "content-encoding", "user-agent", "amz-sdk-invocation-id", "amz-sdk-request"]
)
_SCOPE = re.compile(r"/\d{8}/([a-z0-9-]{1,64})/([A-Za-z0-9.-]{1,64})/aws4_request")
_HEADER_NAME = re.compile(r"[a-z0-9_.-]+")


def outside_rules(detail: str) -> Refusal:
    return Refusal(403, "not in the rules", detail)


def unreadable(detail: str) -> Refusal:
    return Refusal(400, "bad request", detail)


def claimed_scope(text: str) -> tuple[str | None, str | None]:
    """The region and service that the sandbox signed for."""
    match = _SCOPE.search(text)
    return (match[1], match[2]) if match else (None, None)


@dataclass(slots=True)
class AwsRequest:
    method: str
    path: str  # percent-encoded
    query: list[tuple[str, str]]
    headers: dict[str, str]
    claimed_region: str | None
    claimed_service: str | None

    @classmethod
    def parse(cls, method: str, target: str, given: Headers) -> AwsRequest:
        """Raises Refusal."""
        path, _, text = target.partition("?")
        try:
            query = parse_qsl(text, True, errors="strict", max_num_fields=MAX_PARAMETERS)
            pairs = [(name.decode(), value.decode()) for name, value in given]
        except ValueError:
            raise unreadable(f"use UTF-8, and at most {MAX_PARAMETERS} query parameters") from None
        check_path(path)
        # A presigned URL carries its headers in the query.
        pairs += [(name.lower(), value) for name, value in query if name.lower().startswith("x-amz-")]
        headers: dict[str, str] = {}
        for name, value in pairs:
            headers[name] = f"{headers[name]},{value.strip()}" if name in headers else value.strip()
        scope = claimed_scope(headers.get("authorization") or headers.get("x-amz-credential", ""))
        headers = {name: value for name, value in headers.items() if name not in SIGNATURE_FIELDS}
        if any(name.startswith("x-amz-") and not _HEADER_NAME.fullmatch(name) for name in headers):
            raise unreadable("the name of an x-amz- header is not valid")
        if re.search(r"[\0-\x08\n-\x1f\x7f]", "".join(headers.values())):
            raise unreadable("a header holds a control character")
        dropped = SIGNATURE_FIELDS | {"Expires"} if "AWSAccessKeyId" in dict(query) else SIGNATURE_FIELDS
        query = [
            (name, value)
            for name, value in query
            if not ({name, name.lower()} & dropped or name.lower().startswith("x-amz-"))
        ]
        return cls(method, path, query, headers, *scope)

    @property
    def target(self) -> str:
        pairs = (f"{quote(name, '')}={quote(value, '')}" for name, value in self.query)
        return f"{self.path}?{'&'.join(pairs)}" if self.query else self.path


def check_path(path: str) -> None:
    """A server that resolves dots would act on another bucket or operation than the one checked."""
    if not path.startswith("/") or not re.fullmatch(r"[!-~]+", path) or "#" in path:
        raise unreadable("the path must be percent-encoded ASCII")
    if re.search(r"[/\\]\s*\.\.?\s*(?:[/\\;]|$)|\0", unquote(path)):
        raise outside_rules("a path may not have a '.' or '..' segment")
