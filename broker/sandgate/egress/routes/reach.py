"""What a request to an LLM would have the provider use: other hosts, and other models."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sandgate.egress.routes.documents import as_list, refuse_other_case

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


@dataclass(slots=True)
class Reach:
    addresses: list[str] = field(default_factory=list)
    any_host: bool = False
    models: list[object] = field(default_factory=list)  # besides the request's own


def reach_of(request: dict[str, Any]) -> Reach:
    reach = Reach()
    parts: list[tuple[str, Any]] = [("", request)]
    while parts:
        place, part = parts.pop()
        if isinstance(part, str):
            # Inline content is a data URL, or base64, which has neither dot nor colon.
            if place in _ADDRESSES and not part.startswith("data:") and (":" in part or "." in part):
                reach.addresses.append(part)
        elif isinstance(part, list):
            parts += [(place, item) for item in part if isinstance(item, str | list | dict)]
        elif isinstance(part, dict) and place == "variables":
            parts += [("content", value) for value in part.values()]
        elif isinstance(part, dict):
            refuse_other_case(part, _KEYS)
            if place in _WITH_MODEL or place == "network_policy":
                _add_tool(reach, place, part)
            parts += _members_to_enter(place, part)
    return reach


def _add_tool(reach: Reach, place: str, tool: dict[str, Any]) -> None:
    if tool.get("model") is not None:
        reach.models.append(tool["model"])
    fetches = str(tool.get("type")).startswith("web_fetch")
    if fetches or place == "network_policy":
        domains = as_list(tool.get("allowed_domains"))
        reach.addresses += [f"https://{domain}" for domain in domains]
        reach.any_host |= fetches and not domains


def _members_to_enter(place: str, part: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key in _ENTERED.intersection(part):
        if key == "input" and place:  # the arguments of a past tool call
            continue
        if key == "url" and place == "content" and part.get("type") in _PAST_RESULTS:
            continue
        yield ("url" if (place, key) == ("input_audio", "data") else key), part[key]
