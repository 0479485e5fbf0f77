import botocore.session
import pytest

from sandgate.contract.hosts import HostRules
from sandgate.egress.http.refusal import Refusal
from sandgate.egress.llm.requests import check_provider_uses
from tests.unit.egress.pieces import done


def check(request, hosts):
    done(check_provider_uses(request, None, hosts))


def user_says(part):
    return {"messages": [{"role": "user", "content": [part]}]}


@pytest.mark.parametrize(
    "naming",
    [
        lambda url: user_says({"type": "image", "source": {"type": "url", "url": url}}),
        lambda url: user_says({"type": "tool_result", "content": [{"source": {"url": url}}]}),
        lambda url: {"input": [{"content": [{"type": "input_file", "file_url": url}]}]},
        lambda url: {"input": [{"type": "computer_call_output", "output": {"image_url": url}}]},
        lambda url: {"messages": [{"type": "tool_use", "content": [{"image_url": {"url": url}}]}]},
        lambda url: user_says({"image_url": {"type": "web_search_result", "url": url}}),
        lambda url: user_says({"input_audio": {"data": url}}),
        lambda url: user_says({"video": [url]}),
        lambda url: {"tools": [{"type": "mcp", "server_url": url}]},
        lambda url: {"contents": [{"parts": [{"fileData": {"fileUri": url}}]}]},
        lambda url: {"system_instruction": {"parts": {"file_data": {"file_uri": url}}}},
        lambda url: {
            "contents": [{"parts": [{"functionResponse": {"parts": [{"fileData": {"fileUri": url}}]}}]}]
        },
        lambda url: {"generateContentRequest": {"contents": [{"parts": [{"fileData": {"fileUri": url}}]}]}},
        lambda url: {"requests": [{"content": {"parts": [{"fileData": {"fileUri": url}}]}}]},
        lambda url: {"tools": [{"mcpServers": [{"streamableHttpTransport": {"url": url}}]}]},
        lambda url: {"tools": [{"retrieval": {"externalApi": {"endpoint": url}}}]},
        lambda url: {"additionalModelRequestFields": {"mcp_servers": [{"url": url}]}},
        lambda url: {"mcp_servers": [{"type": "url", "url": url}]},
        lambda url: {"tools": [{"type": "web_fetch_20250910", "allowed_domains": [url[8:]]}]},
    ],
)
def test_a_provider_fetches_only_from_allowed_hosts(naming):
    hosts = HostRules(["a.example.com"])
    check(naming("https://a.example.com/x"), hosts)
    for authority in ("b.example.com", "a.example.com@b.example.com", "b.example.com\\@a.example.com"):
        with pytest.raises(Refusal):
            check(naming(f"https://{authority}/x"), hosts)


@pytest.mark.parametrize(
    "asked",
    [
        {"tools": [{"urlContext": {}}]},
        {"tools": {"url_context": {}}},
        {"data_sources": [{"type": "pinecone"}]},
        {"input": {"invokeModel": {"body": "e30="}}},
    ],
)
def test_what_could_reach_any_host_needs_the_operators_leave(asked):
    check(asked, None)
    with pytest.raises(Refusal, match="any host"):
        check(asked, HostRules(["a.example.com"]))


def test_every_s3_location_in_bedrocks_own_model_is_refused():
    def documents(shape, uri):
        if shape.type_name == "list":
            yield from ([each] for each in documents(shape.member, uri))
        for name, member in getattr(shape, "members", {}).items():
            yield from [{name: uri}] if name == "uri" else ({name: each} for each in documents(member, uri))

    model = botocore.session.get_session().get_service_model("bedrock-runtime")
    for operation in ("Converse", "ConverseStream", "CountTokens"):
        found = list(documents(model.operation_model(operation).input_shape, "s3://bucket/key"))
        assert len(found) >= 7
        for document in found:
            check(document, None)
            with pytest.raises(Refusal):
                check(document, HostRules([]))


def test_urls_that_nobody_fetches_pass():
    url, nothing = "https://b.example.com", HostRules([])
    check(user_says({"type": "text", "text": url}), nothing)
    check(user_says({"type": "tool_use", "input": {"url": url}}), nothing)
    check(user_says({"image_url": {"url": "data:image/png;base64,AAAA"}}), nothing)
    check(user_says({"content": [{"type": "web_search_result", "url": url}]}), nothing)
    check(user_says({"source": {"type": "text", "data": url}}), nothing)
    check({"tools": [{"name": "f", "input_schema": {"url": url}}]}, nothing)
    with pytest.raises(Refusal, match="any host"):
        check({"tools": [{"type": "web_fetch_20250910"}]}, nothing)


@pytest.mark.parametrize("url", ["b.example.com/x", "//b.example.com/x", "http://a.example.com/x"])
def test_an_address_is_checked_as_the_provider_would_complete_it(url):
    with pytest.raises(Refusal):
        check(user_says({"image_url": url}), HostRules(["a.example.com:443"]))
