"""What a request to an LLM would have the provider use: other hosts, and other models."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, Literal

from sandgate.egress.http.documents import as_list, refuse_other_case
from sandgate.egress.http.outline import LargeArray, LargeObject, LongString

type Use = tuple[Literal["address", "any host", "model"], Any]
type Parts = Iterator[tuple[str, Any]]

# Places are named by the key that leads to them. Schemas, metadata and past results are not entered.
_ADDRESSES = {
    *("url", "server_url", "file_url", "image_url", "video_url", "audio_url"),
    *("file_data", "video", "input_audio"),
}
_WITH_MODEL = {"tools", "definition", "svg", "moderation"}
_CONTAINERS = {
    *("messages", "system", "input", "prompt", "variables"),
    *("content", "output", "source", "file", "data", "audio", "frames"),
    *("mcp_servers", "tool", "tool_changes", "add", "replace"),
    *("input_image_mask", "container", "environment", "network_policy"),
}
_ENTERED = _ADDRESSES | _WITH_MODEL | _CONTAINERS
_KEYS = _ENTERED | {"type", "model", "allowed_domains"}
_PAST_RESULTS = ("web_search_result", "web_fetch_result")
_PARTS_PER_STEP = 128
_PAUSE = object()


def provider_uses(request: dict[str, Any]) -> Iterator[Use | None]:
    """None is a point at which to pause. The request's own model is not among the uses."""
    left = _PARTS_PER_STEP
    unvisited: list[Parts] = [iter([("", request)])]
    while unvisited:
        for place, part in unvisited[-1]:
            if not (left := left - 1) or part is _PAUSE:
                left = _PARTS_PER_STEP
                yield None
            if isinstance(part, str):
                if place in _ADDRESSES and _is_address(part):
                    yield "address", part
            elif part and isinstance(part, list):
                if isinstance(part, LargeArray):
                    unvisited.append(_with_pauses(zip(repeat(place), part.runs())))
                else:
                    unvisited.append(zip(repeat(place), filter(None, part)))
                break
            elif part and isinstance(part, dict):
                if place == "variables":
                    unvisited.append(_with_pauses(zip(repeat("content"), map(part.get, part))))
                    break
                refuse_other_case(part, _KEYS)
                members = _members_to_enter(place, part)
                unvisited.append(_with_pauses(members) if type(part) is LargeObject else members)
                if place in _WITH_MODEL or place == "network_policy":
                    yield from _tool_uses(place, part)
                break
        else:
            unvisited.pop()


def _with_pauses(parts: Parts) -> Parts:
    """For a large container, where getting a part means parsing it."""
    for part in parts:
        yield "", _PAUSE
        yield part


def _is_address(text: str) -> bool:
    """Inline content is a data URL, or base64, which has neither dot nor colon."""
    if text.startswith("data:"):
        return False
    return text.punctuated if isinstance(text, LongString) else ":" in text or "." in text


def _tool_uses(place: str, tool: dict[str, Any]) -> Iterator[Use]:
    if (model := tool.get("model")) is not None:
        yield "model", model
    fetches = isinstance(kind := tool.get("type"), str) and kind.startswith("web_fetch")
    if fetches or place == "network_policy":
        domains = as_list(tool.get("allowed_domains"))
        if fetches and not domains:
            yield "any host", None
        for domain in domains:
            yield "address", f"https://{domain if isinstance(domain, str) else ''}"


def _members_to_enter(place: str, part: dict[str, Any]) -> Parts:
    for key in part.keys() & _ENTERED:
        if key == "input" and place:  # the arguments of a past tool call
            continue
        if key == "url" and place == "content" and part.get("type") in _PAST_RESULTS:
            continue
        yield ("url" if key == "data" and place == "input_audio" else key), part[key]
