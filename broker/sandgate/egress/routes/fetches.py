"""Addresses that a provider would contact for the sandbox. They would be a way around the allowlist."""

import re
from collections.abc import Iterator
from typing import Any

from sandgate.egress.hosts import HostError, HostRules, split_authority
from sandgate.egress.routes.documents import as_list, refuse_other_case
from sandgate.egress.routes.refusal import Refusal, quoted

_ADDRESS_KEYS = frozenset(
    {
        "url",
        "server_url",
        "file_url",
        "file_data",
        "image_url",
        "video_url",
        "audio_url",
        "video",
        "input_audio",
    }
)
_CONTAINER_KEYS = frozenset(
    {"messages", "input", "content", "output", "source", "file", "tools", "mcp_servers"}
)
_KEYS = _ADDRESS_KEYS | _CONTAINER_KEYS | {"type", "data", "allowed_domains"}
_PAST_RESULTS = ("web_search_result", "web_fetch_result")
_URL = re.compile(r"(https?)://([^/?#]*)(?:[/?#].*)?", re.IGNORECASE | re.DOTALL)


def _addresses(request: dict[str, Any]) -> Iterator[str]:
    parts: list[tuple[str, Any]] = [("", request)]
    while parts:
        place, part = parts.pop()
        if isinstance(part, list):
            parts += [(place, item) for item in part]
        elif isinstance(part, dict):
            refuse_other_case(part, _KEYS)
            if place == "tools" and str(part.get("type")).startswith("web_fetch"):
                yield from _fetch_tool_addresses(part)
            parts += _members_to_check(place, part)
        elif (
            place in _ADDRESS_KEYS and isinstance(part, str) and ":" in part and not part.startswith("data:")
        ):
            yield part


def _members_to_check(place: str, part: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key in _KEYS.intersection(part):
        if key == "input" and place:  # the arguments of a past tool call
            continue
        if key == "url" and place == "content" and part.get("type") in _PAST_RESULTS:
            continue
        yield ("url" if (place, key) == ("input_audio", "data") else key), part[key]


def _fetch_tool_addresses(tool: dict[str, Any]) -> list[str]:
    domains = as_list(tool.get("allowed_domains"))
    if not domains:
        raise Refusal(
            403,
            "the provider's fetch tool could reach any host",
            "give it allowed_domains, or ask an operator to set allow_provider_fetch on the route",
        )
    return [f"https://{domain}" for domain in domains]


def _is_allowed(address: str, hosts: HostRules) -> bool:
    url = _URL.fullmatch(address)
    if url is None:
        return False
    try:
        host, port = split_authority(url[2])
    except HostError:
        return False
    return hosts.allows(host, port or 443)


def check_fetches(request: dict[str, Any], hosts: HostRules) -> None:
    for address in _addresses(request):
        if not _is_allowed(address, hosts):
            raise Refusal(
                403,
                "the provider would contact a host that the task may not",
                f"{quoted(address)}; send the content itself, or ask an operator to allow the host",
            )
