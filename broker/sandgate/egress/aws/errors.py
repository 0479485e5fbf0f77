"""A refusal in the form that the client's protocol gives errors, so that the client prints the reason."""

from html import escape

import orjson

from sandgate.egress.aws.request import claimed_scope
from sandgate.egress.http.refusal import Headers, Refusal

CODES = {400: "InvalidRequest", 403: "AccessDenied", 429: "Throttling", 503: "ServiceUnavailable"}
# The service may be one whose model is not loaded. These are all that answer in XML to REST.
XML_SERVICES = ("s3", "route53", "cloudfront")


def aws_error(refusal: Refusal, headers: Headers) -> tuple[Headers, bytes]:
    fields = dict(headers)
    code, message = CODES.get(refusal.status, "SandgateError"), str(refusal)
    service = claimed_scope(fields.get(b"authorization", b"").decode("latin-1"))[1] or "s3"
    if b"smithy-protocol" in fields:
        body = b"\xa2" + b"".join(map(_cbor_text, ("__type", code, "message", message)))
        return [(b"Content-Type", b"application/cbor"), (b"smithy-protocol", b"rpc-v2-cbor")], body
    if service in XML_SERVICES or b"x-www-form-urlencoded" in fields.get(b"content-type", b""):
        error = f"<Error><Code>{code}</Code><Message>{escape(message, quote=False)}</Message></Error>"
        wrappers = {"s3": "{}", "ec2": "<Response><Errors>{}</Errors></Response>"}
        document = wrappers.get(service, "<ErrorResponse>{}</ErrorResponse>").format(error)
        return [(b"Content-Type", b"application/xml")], document.encode()
    named = [(b"Content-Type", b"application/json"), (b"X-Amzn-ErrorType", code.encode())]
    return named, orjson.dumps({"__type": code, "message": message})


def _cbor_text(text: str) -> bytes:
    data = text.encode()
    return b"\x7a" + len(data).to_bytes(4) + data
