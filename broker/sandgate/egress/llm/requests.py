"""What a request to an LLM asks for, and whether a task may ask it."""

import re
from collections.abc import Iterator, Set
from typing import Any
from urllib.parse import parse_qsl, unquote

from sandgate.contract.hosts import HostError, HostRules, split_authority
from sandgate.egress.http.documents import Hold, as_list, parse_document, refuse_other_case, rewrite
from sandgate.egress.http.refusal import Refusal, quoted
from sandgate.egress.llm.provider_uses import provider_uses
from sandgate.egress.steps import SLICE_BYTES, Bytes, Steps

_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_MODEL_IN_PATH = re.compile(r"/(?:models|deployments|engines)/([^/]+)", re.IGNORECASE)
_URL = re.compile(r"http(s?)://([^/?#]{0,1024})(?:[/?#]|\Z)", re.IGNORECASE)
_CHECKED_KEYS = frozenset(
    {"model", "models", "fallbacks", "tools", "stream", "stream_options", "background", "n", *_OUTPUT_LIMITS}
)


def parse_request(body: Bytes, hold: Hold) -> Steps[dict[str, Any]]:
    request = yield from parse_document(body, hold)
    if not isinstance(request, dict):
        raise Refusal(400, "the body is not a JSON object")
    refuse_other_case(request, _CHECKED_KEYS)
    return request


def check_models(request: dict[str, Any], path: str, query: str, allowed: Set[str]) -> Steps[None]:
    if (model := request.get("model")) is None:
        raise Refusal(403, "the request names no model", "this task must name one, in a JSON body")
    _check_model(model, allowed)
    for other in _other_models(request, path, query):
        _check_model(other, allowed)
        yield


def _other_models(request: dict[str, Any], path: str, query: str) -> Iterator[object]:
    """The fallbacks. Where a URL names a model too, a provider may go by the URL."""
    for key in ("models", "fallbacks"):
        if key in request:
            for entry in as_list(request[key]):
                yield entry.get("model") if isinstance(entry, dict) else entry
    for segment in map(unquote, _MODEL_IN_PATH.findall(path)):
        if segment != request["model"]:
            yield segment.rsplit(":", 1)[0]  # as in /models/name:generateContent
    if query:
        yield from (value for name, value in parse_qsl(query) if name.casefold() == "model")


def _check_model(model: object, allowed: Set[str]) -> None:
    if not isinstance(model, str) or model not in allowed:
        choices = ", ".join(sorted(allowed)[:20]) or "none"
        raise Refusal(403, "model not allowed", f"{quoted(model)} is not in llm_models ({choices})")


def check_provider_uses(
    request: dict[str, Any], models: Set[str] | None, hosts: HostRules | None
) -> Steps[None]:
    """A fetch by the provider would be a way around the allowlist. None allows any model, or any host."""
    for use in provider_uses(request):
        match use:
            case "model", model if models is not None:
                _check_model(model, models)
            case "any host", _ if hosts is not None:
                advice = (
                    "give it allowed_domains, or ask an operator to set allow_provider_fetch on the route"
                )
                raise Refusal(403, "the provider's fetch tool could reach any host", advice)
            case "address", address if hosts is not None and not _is_allowed(address, hosts):
                advice = f"{quoted(address)}; send the content itself, or ask an operator to allow the host"
                raise Refusal(403, "the provider would contact a host that the task may not", advice)
        yield


def _is_allowed(address: str, hosts: HostRules) -> bool:
    url = _URL.match(address)
    if url is None:
        return False
    try:
        host, port = split_authority(url[2])
    except HostError:
        return False
    return hosts.allows(host, port or (443 if url[1] else 80))


def check_countable(request: dict[str, Any]) -> None:
    if request.get("background") not in (None, False):
        raise Refusal(403, "a background response cannot be counted against max_total_tokens")


def output_limit(request: dict[str, Any]) -> int | None:
    """The most tokens that the request lets the model write, if it says."""
    limits = [limit for key in _OUTPUT_LIMITS if isinstance(limit := request.get(key), int) and limit > 0]
    if not limits:
        return None
    choices = request.get("n")
    return min(max(limits) * (choices if isinstance(choices, int) and choices > 0 else 1), 2**32)


def asking_for_usage(request: dict[str, Any], body: Bytes, hold: Hold) -> Steps[list[Bytes] | None]:
    """A stream's body with `include_usage` set, if it would otherwise end without counts."""
    if "stream_options" not in request:
        view, end = memoryview(body), len(body)
        while (brace := bytes(view[(start := max(end - SLICE_BYTES, 0)) : end]).rfind(b"}")) < 0:
            end = start
            yield
        return [view[: start + brace], b',"stream_options":{"include_usage":true}}']
    options = given if isinstance(given := request["stream_options"], dict) else {}
    refuse_other_case(options, {"include_usage"})
    if options.get("include_usage") is True:
        return None
    return [(yield from rewrite(request | {"stream_options": options | {"include_usage": True}}, body, hold))]
