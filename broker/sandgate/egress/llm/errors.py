"""The broker's refusals, in the shape that each provider's clients print."""

from sandgate.egress.http.documents import serialise
from sandgate.egress.http.refusal import Headers, Refusal
from sandgate.egress.keys.headers import JSON_TYPE, header

# As OpenAI and Anthropic, Google, and AWS name them.
_KINDS = {
    400: ("invalid_request_error", "INVALID_ARGUMENT", b"ValidationException"),
    401: ("authentication_error", "UNAUTHENTICATED", b"AccessDeniedException"),
    403: ("permission_error", "PERMISSION_DENIED", b"AccessDeniedException"),
    404: ("not_found_error", "NOT_FOUND", b"ResourceNotFoundException"),
    413: ("request_too_large", "INVALID_ARGUMENT", b"ValidationException"),
    429: ("rate_limit_error", "RESOURCE_EXHAUSTED", b"ThrottlingException"),
    500: ("api_error", "UNAVAILABLE", b"ServiceUnavailableException"),
}


def provider_error(refusal: Refusal, headers: Headers, preset: str | None) -> tuple[Headers, bytes]:
    status, message = refusal.status, str(refusal)
    kind, google_kind, aws_kind = _KINDS.get(status) or _KINDS[500 if status >= 500 else 400]
    if preset == "bedrock":
        return [JSON_TYPE, (b"x-amzn-errortype", aws_kind)], serialise({"message": message})
    if preset == "gemini":
        return [JSON_TYPE], serialise({"error": {"code": status, "message": message, "status": google_kind}})
    error = {"type": kind, "message": message}
    if preset == "anthropic" or (preset is None and header(headers, b"anthropic-version")):
        return [JSON_TYPE], serialise({"type": "error", "error": error})
    return [JSON_TYPE], serialise({"error": error | {"param": None, "code": "sandgate_refused"}})
