"""What a request to an LLM asks for, and whether a task may ask it."""

import re
from collections.abc import Iterator, Sequence, Set
from itertools import chain
from typing import Any
from urllib.parse import parse_qsl

from sandgate.contract.hosts import HostError, HostRules, split_authority
from sandgate.egress.http.documents import Hold, as_list, parse_document, refuse_other_case, rewrite
from sandgate.egress.http.refusal import Headers, Refusal, quoted
from sandgate.egress.llm.forms import parse_form
from sandgate.egress.llm.provider_uses import provider_uses
from sandgate.egress.steps import SLICE_BYTES, Bytes, Steps

_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_OPTION_HOLDERS = ("generationConfig", "generation_config", "inferenceConfig")
_NESTED_OUTPUT_LIMITS = ("maxOutputTokens", "max_output_tokens", "maxTokens")
_LIMIT_KEYS = frozenset(_OUTPUT_LIMITS + _OPTION_HOLDERS)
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


def parse_upload(content_type: bytes, body: Bytes) -> Steps[dict[str, Any]]:
    fields = yield from parse_form(content_type, body)
    refuse_other_case(fields, _CHECKED_KEYS)
    return fields


def check_models(
    request: dict[str, Any], in_path: Sequence[str], query: str, headers: Headers, allowed: Set[str]
) -> Steps[None]:
    """Wherever a model is named, a provider may go by that place."""
    if (model := request.get("model")) is not None:
        _check_model(model, allowed)
    elif not in_path:
        raise Refusal(403, "the request names no model", "this task must name one, in its body or its path")
    for other in chain(in_path, _other_models(request, query, headers)):
        _check_model(other, allowed)
        yield


def _other_models(request: dict[str, Any], query: str, headers: Headers) -> Iterator[object]:
    passed_on = request.get("additionalModelRequestFields")  # by Bedrock, to the model's own API
    for holder in (request, passed_on) if isinstance(passed_on, dict) else (request,):
        for key in ("models", "fallbacks"):
            if key in holder:
                for entry in as_list(holder[key]):
                    yield entry.get("model") if isinstance(entry, dict) else entry
    if query:
        yield from (value for name, value in parse_qsl(query) if name.casefold() == "model")
    for name, value in headers:
        if name.endswith(b"deployment"):  # Azure's, for the model of its image tool
            yield value.decode("latin-1")


def is_listed(model: str, allowed: Set[str]) -> bool:
    """In a body, Gemini writes `models/` before a name."""
    return model in allowed or model.removeprefix("models/") in allowed


def _check_model(model: object, allowed: Set[str]) -> None:
    if not isinstance(model, str) or not is_listed(model, allowed):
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
            case "any host", cause if hosts is not None:
                advice = f"leave out {cause}, or ask an operator to set allow_provider_fetch on the route"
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


def check_countable(request: dict[str, Any], is_deferred: bool) -> None:
    if request.get("background") not in (None, False):
        raise Refusal(403, "a background response cannot be counted against max_total_tokens")
    if is_deferred:
        raise Refusal(403, "a batch or a job cannot be counted against max_total_tokens")


def output_limit(request: dict[str, Any]) -> int | None:
    """The most tokens that the request lets the model write, if it says."""
    if request.keys().isdisjoint(_LIMIT_KEYS):
        return None
    limit = _limit_in(request, _OUTPUT_LIMITS, "n")
    for key in _OPTION_HOLDERS:
        if key in request and isinstance(options := request[key], dict):
            limit = max(limit or 0, _limit_in(options, _NESTED_OUTPUT_LIMITS, "candidateCount") or 0) or None
    return limit


def _limit_in(options: dict[str, Any], keys: Sequence[str], choices_key: str) -> int | None:
    limits = [limit for key in keys if isinstance(limit := options.get(key), int) and limit > 0]
    if not limits:
        return None
    choices = options.get(choices_key)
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
