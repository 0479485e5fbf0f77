"""What a request to an LLM would have the provider use: other hosts, and other models."""

import re
from collections.abc import Iterator
from itertools import repeat
from typing import Any, Literal

from sandgate.egress.http.documents import as_list, refuse_other_case
from sandgate.egress.http.outline import LargeArray, LargeObject, LongString

type Use = tuple[Literal["address", "any host", "model"], Any]
type Parts = Iterator[tuple[str, Any]]


def _spelt(*names: str) -> set[str]:
    """Google takes `fileUri` and `file_uri`, and a server written in Go any case."""
    return {each for name in names for each in (name, name.lower(), re.sub("(?=[A-Z])", "_", name).lower())}


# Places are named by the key that leads to them. Schemas, metadata and past results are not entered.
_FILE_URIS = _spelt("fileUri")
_ADDRESSES = {
    *("url", "server_url", "file_url", "image_url", "video_url", "audio_url"),
    *("file_data", "video", "input_audio", "uri", "endpoint"),
    *_FILE_URIS,
}
_WITH_MODEL = {
    *("tools", "definition", "svg", "moderation", "requests"),
    *_spelt("generateContentRequest", "additionalModelRequestFields"),
}
_CONTAINERS = {
    *("messages", "system", "input", "prompt", "variables"),
    *("content", "output", "source", "file", "data", "audio", "frames"),
    *("mcp_servers", "tool", "tool_changes", "add", "replace"),
    *("input_image_mask", "container", "environment", "network_policy"),
    # Gemini's
    *_spelt("contents", "parts", "systemInstruction", "fileData", "functionResponse", "extraBody", "google"),
    *_spelt("mcpServers", "streamableHttpTransport", "retrieval", "externalApi"),
    # Bedrock's
    *_spelt("converse", "image", "document", "toolResult", "toolConfig", "mediaSource", "s3Location"),
}
_ENTERED = _ADDRESSES | _WITH_MODEL | _CONTAINERS
_URL_READERS = _spelt("urlContext")  # Gemini's tool, which fetches any URL in the prompt
_DATA_SOURCES = _spelt("dataSources")  # Azure's, some of which name their host by a region or a login
_KEYS = _ENTERED | _URL_READERS | _DATA_SOURCES | {"type", "model", "allowed_domains"}
_GEMINI_FILE = re.compile(r"https://generativelanguage\.googleapis\.com/v1\w*/files/[a-z0-9-]{1,64}")
_PAST_RESULTS = ("web_search_result", "web_fetch_result")
_PLAIN_MESSAGE = {"role", "content"}
_PARTS_PER_STEP = 128
_PAUSE = object()


def provider_uses(request: dict[str, Any]) -> Iterator[Use | None]:
    """None is a point at which to pause. The request's own model is not among the uses."""
    if "input" in request or not request.keys().isdisjoint(_DATA_SOURCES):
        yield from _unreadable_uses(request)
    left = _PARTS_PER_STEP
    unvisited: list[Parts] = [iter([("", request)])]
    while unvisited:
        for place, part in unvisited[-1]:
            if not (left := left - 1) or part is _PAUSE:
                left = _PARTS_PER_STEP
                yield None
            if isinstance(part, str):
                if place in _ADDRESSES and _is_address(place, part):
                    yield "address", part
            elif part and isinstance(part, list):
                if isinstance(part, LargeArray):
                    unvisited.append(_with_pauses(zip(repeat(place), part.runs())))
                else:
                    unvisited.append(zip(repeat(place), filter(None, part)))
                break
            elif part and isinstance(part, dict):
                if place == "messages" and part.keys() == _PLAIN_MESSAGE and type(part["content"]) is str:
                    continue  # most of any chat, and a third of the time of reading it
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


def _unreadable_uses(request: dict[str, Any]) -> Iterator[Use]:
    if isinstance(counted := request.get("input"), dict) and "invokeModel" in counted:
        yield "any host", "invokeModel"  # a whole request to Bedrock, in base64
    for key in _DATA_SOURCES:
        for source in as_list(request.get(key)):
            yield "any host", key
            for step in ("parameters", "embedding_dependency", "deployment_name"):
                source = source.get(step) if isinstance(source, dict) else None
            if source is not None:
                yield "model", source


def _is_address(place: str, text: str) -> bool:
    """Inline content is a data URL, or base64, which has neither dot nor colon."""
    if text.startswith("data:") or (place in _FILE_URIS and _GEMINI_FILE.fullmatch(text)):
        return False
    return text.punctuated if isinstance(text, LongString) else ":" in text or "." in text


def _tool_uses(place: str, tool: dict[str, Any]) -> Iterator[Use]:
    if (model := tool.get("model")) is not None:
        yield "model", model
    fetches = isinstance(kind := tool.get("type"), str) and kind.startswith("web_fetch")
    if kind == "url_context" or not tool.keys().isdisjoint(_URL_READERS):
        yield "any host", "url_context"
    if fetches or place == "network_policy":
        domains = as_list(tool.get("allowed_domains"))
        if fetches and not domains:
            yield "any host", "web_fetch without allowed_domains"
        for domain in domains:
            yield "address", f"https://{domain if isinstance(domain, str) else ''}"


def _members_to_enter(place: str, part: dict[str, Any]) -> Parts:
    for key in part.keys() & _ENTERED:
        if key == "input" and place:  # the arguments of a past tool call
            continue
        if key == "url" and place == "content" and part.get("type") in _PAST_RESULTS:
            continue
        yield ("url" if key == "data" and place == "input_audio" else key), part[key]
