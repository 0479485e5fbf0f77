"""Every field in the SDKs' request types that names a host or a model is checked, or is known to be inert."""

import re
from collections.abc import Iterable
from typing import get_args, get_origin, get_type_hints

import pytest
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from typing_extensions import is_typeddict

REQUEST_TYPES = {
    "/llm/anthropic/v1/messages": MessageCreateParamsStreaming,
    "/llm/openai/chat/completions": CompletionCreateParamsStreaming,
    "/llm/openai/responses": ResponseCreateParamsStreaming,
}
# Records of what has already happened, and the filters of search tools.
INERT = re.compile(
    r"<(web_search\w*|web_fetch_result|url_citation)>\.(url|allowed_domains|filters\.allowed_domains)$"
    r"|<(web_search_call|code_interpreter_call|image_generation_call|browser_state|fallback)>"
)


def fields(annotation, names, value, above=()):
    """For each field whose name matches, its path and the least document that sets it."""
    if not is_typeddict(annotation):
        for inner in get_args(annotation):
            for path, document in fields(inner, names, value, above):
                if get_origin(annotation) is dict:
                    yield path, {"Any": document}
                else:
                    yield path, [document] if get_origin(annotation) in (list, Iterable) else document
    elif annotation not in above:
        members = get_type_hints(annotation)
        kind = next((kind for kind in get_args(members.get("type")) if isinstance(kind, str)), None)
        label, typed = (f"<{kind}>", {"type": kind}) if kind else ("", {})
        if kind and kind.startswith("web_fetch_2"):
            typed["allowed_domains"] = ["a.example.com"]
        for name, member in members.items():
            if re.search(names, name) and not is_typeddict(member):
                yield f"{label}.{name}", typed | {name: value}
            for path, document in fields(member, names, value, (*above, annotation)):
                yield f"{label}.{name}{path}", typed | {name: document}


@pytest.mark.parametrize("target", REQUEST_TYPES)
@pytest.mark.parametrize(
    ("names", "allowed", "other"),
    [
        ("url$", "https://a.example.com/x", "https://b.example.com/x"),
        ("^allowed_domains$", ["a.example.com"], ["b.example.com"]),
        ("^model$", "small", "large"),
    ],
)
def test_each_field_is_checked_or_inert(target, names, allowed, other, new_task):
    task = new_task(llm_models=["small"], allow_egress_hosts=["a.example.com"])

    def statuses(value):
        found = dict(fields(REQUEST_TYPES[target], names, value))
        return {
            path: task.http.post(target, json={"model": "small"} | document).status_code
            for path, document in found.items()
        }

    seen = statuses(other)
    assert seen or (names, target) == ("^allowed_domains$", "/llm/openai/chat/completions")
    assert [path for path, status in seen.items() if status != (200 if INERT.search(path) else 403)] == []
    assert statuses(allowed) == dict.fromkeys(seen, 200)
