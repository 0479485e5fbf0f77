"""What a request to an LLM asks for, and whether a task may ask it."""

import re
from collections.abc import Iterator, Set
from typing import Any
from urllib.parse import parse_qsl, unquote

from sandgate.egress.routes.documents import as_list, parse_document, refuse_other_case, serialise
from sandgate.egress.routes.reach import Reach
from sandgate.egress.routes.refusal import Refusal, quoted

_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_MODEL_IN_PATH = re.compile(r"/(?:models|deployments|engines)/([^/]+)", re.IGNORECASE)
_CHECKED_KEYS = frozenset(
    {"model", "models", "fallbacks", "tools", "stream", "stream_options", "background", "n", *_OUTPUT_LIMITS}
)


def parse_request(body: bytes) -> dict[str, Any]:
    request = parse_document(body)
    if not isinstance(request, dict):
        raise Refusal(400, "the body is not a JSON object")
    refuse_other_case(request, _CHECKED_KEYS)
    return request


def _named_models(request: dict[str, Any], path: str, query: str) -> Iterator[object]:
    """The model and its fallbacks. Where a URL names a model too, a provider may go by the URL."""
    yield request.get("model")
    for entry in as_list(request.get("models")) + as_list(request.get("fallbacks")):
        yield entry.get("model") if isinstance(entry, dict) else entry
    for segment in map(unquote, _MODEL_IN_PATH.findall(path)):
        if segment != request.get("model"):
            yield segment.rsplit(":", 1)[0]  # as in /models/name:generateContent
    yield from (value for name, value in parse_qsl(query) if name.casefold() == "model")


def check_models(request: dict[str, Any], reach: Reach, path: str, query: str, allowed: Set[str]) -> None:
    if request.get("model") is None:
        raise Refusal(403, "the request names no model", "this task must name one, in a JSON body")
    for model in (*_named_models(request, path, query), *reach.models):
        if not isinstance(model, str) or model not in allowed:
            choices = ", ".join(sorted(allowed)[:20]) or "none"
            raise Refusal(403, "model not allowed", f"{quoted(model)} is not in llm_models ({choices})")


def check_countable(request: dict[str, Any]) -> None:
    if request.get("background") not in (None, False):
        raise Refusal(403, "a background response cannot be counted against max_total_tokens")


def output_limit(request: dict[str, Any]) -> int | None:
    """The most tokens that the request lets the model write, if it says."""
    limits = [limit for key in _OUTPUT_LIMITS if isinstance(limit := request.get(key), int) and limit > 0]
    choices = request.get("n")
    return max(limits) * (choices if isinstance(choices, int) and choices > 0 else 1) if limits else None


def asking_for_usage(request: dict[str, Any], body: bytes) -> bytes | None:
    """The body with `include_usage` set, if a completion stream would otherwise end without counts."""
    if request.get("stream") is not True:
        return None
    if "stream_options" not in request:
        return body[: body.rindex(b"}")] + b',"stream_options":{"include_usage":true}}'
    options = request["stream_options"] if isinstance(request["stream_options"], dict) else {}
    refuse_other_case(options, {"include_usage"})
    if options.get("include_usage") is True:
        return None
    return serialise(request | {"stream_options": options | {"include_usage": True}})
