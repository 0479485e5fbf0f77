"""Addresses that a provider would contact for the sandbox. They would be a way around the allowlist."""

import re
from collections.abc import Iterator
from typing import Any

from sandgate.egress.hosts import HostError, HostRules, split_authority
from sandgate.egress.routes.documents import as_list, refuse_other_case
from sandgate.egress.routes.refusal import Refusal, quoted

_ADDRESS_KEYS = frozenset({"url", "server_url", "file_url", "image_url", "video_url", "audio_url"})
_CONTAINER_KEYS = frozenset({"messages", "input", "content", "output", "source", "tools", "mcp_servers"})
_KEYS = _ADDRESS_KEYS | _CONTAINER_KEYS | {"type", "allowed_domains"}
# Past calls and search results are replayed as they were; nothing in them is fetched.
_HISTORY = re.compile(r".*(tool_use|_call|web_search_tool_result|web_fetch_tool_result|search_result)")
_URL = re.compile(r"(https?)://([^/?#]*)(?:[/?#].*)?", re.IGNORECASE | re.DOTALL)


def _addresses(request: dict[str, Any]) -> Iterator[str]:
    parts: list[Any] = [request]
    while parts:
        part = parts.pop()
        if not isinstance(part, dict):
            continue
        refuse_other_case(part, _KEYS)
        kind = part.get("type")
        if isinstance(kind, str) and part is not request:
            if _HISTORY.fullmatch(kind) and _ADDRESS_KEYS.isdisjoint(part):
                continue
            if kind.startswith("web_fetch_2"):
                yield from _fetch_tool_addresses(part)
        for key in _KEYS.intersection(part):
            value = part[key]
            if isinstance(value, list):
                parts += value
            elif isinstance(value, dict):
                parts.append(value)
            elif key in _ADDRESS_KEYS and isinstance(value, str) and not value.startswith("data:"):
                yield value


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
