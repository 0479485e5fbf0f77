"""The parts of the routes that do no I/O."""

import gzip
import json
from base64 import b64encode, urlsafe_b64decode
from itertools import pairwise
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandgate.contract.hosts import HostRules
from sandgate.egress.routes.compression import PIECE_BYTES, Inflater
from sandgate.egress.routes.config import LlmRoute, McpRoute
from sandgate.egress.routes.documents import parse_document
from sandgate.egress.routes.events import EventBuffer, fields_of, split_events
from sandgate.egress.routes.fetches import check_fetches
from sandgate.egress.routes.key_text import KeyFileError, parse_key
from sandgate.egress.routes.keys import Key
from sandgate.egress.routes.masking import Mask, MaskedStream
from sandgate.egress.routes.mcp_replies import Rewriter, endpoint_target
from sandgate.egress.routes.paths import PathRules, stays_below_base
from sandgate.egress.routes.presets import PRESETS
from sandgate.egress.routes.reach import reach_of
from sandgate.egress.routes.refusal import BrokenReply, Refusal
from sandgate.egress.routes.seals import Seals
from sandgate.egress.routes.usage import BodyMeter, EventMeter, Usage
from tests.standins import llm_api

SECRET = "sk-ab/sk-ab+c"
KEY = Key(SECRET.encode(), Mask([SECRET]))
quick = settings(derandomize=True, max_examples=200, deadline=None, database=None)
cuts = st.lists(st.integers(0, 120), max_size=12)


def pieces(data, positions):
    return [data[start:end] for start, end in pairwise([0, *sorted(positions), None])]


@quick
@given(st.lists(st.sampled_from([SECRET, "sk-ab/", "s", "\n", "x"]), max_size=12), cuts)
def test_masking_is_the_same_however_the_body_is_cut(parts, positions):
    text, stream = "".join(parts), MaskedStream(KEY.mask)
    masked = b"".join(map(stream.feed, pieces(text.encode(), positions))) + stream.finish()
    assert masked.decode() == text.replace(SECRET, "*" * len(SECRET))


def test_masking_holds_back_only_the_end_of_an_unfinished_line():
    stream = MaskedStream(KEY.mask)
    assert stream.feed(b"data: sk-ab\n\n") == b"data: sk-ab\n\n"
    assert stream.feed(b"one\rtwo") == b"one\r"
    assert len(stream.feed(b"x" * 1000)) > 950


@pytest.mark.parametrize(
    "echo", [quote(SECRET, safe=""), SECRET.replace("/", "\\/"), b64encode(SECRET.encode()).decode()]
)
def test_an_encoded_key_is_masked(echo):
    assert set(KEY.mask.apply(echo.encode())) <= set(b"*=")


def test_inflating_is_bounded_and_reads_every_member():
    inflated = list(Inflater([b"gzip"]).feed(gzip.compress(bytes(5 << 20)) + gzip.compress(b"end")))
    assert max(map(len, inflated)) == PIECE_BYTES
    assert b"".join(inflated) == bytes(5 << 20) + b"end"


@quick
@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), cuts)
def test_events_come_out_whole_and_at_once(line_end, positions):
    data = b"id: 1\ndata: a\ndata: b\n\n: ping\n\nevent: x\ndata:c\n\n".replace(b"\n", line_end)
    buffer = EventBuffer()
    events = [event for piece in pieces(data, positions) for event in split_events(buffer.feed(piece))]
    assert b"".join(events) == data
    assert [fields for fields in map(fields_of, events) if fields] == [
        {b"id": b"1", b"data": b"a\nb"},
        {b"": b"ping"},
        {b"event": b"x", b"data": b"c"},
    ]


def test_an_endless_event_is_refused():
    with pytest.raises(BrokenReply, match="32 MiB"):
        EventBuffer().feed(bytes(33 << 20))


@pytest.mark.parametrize("answer", [llm_api.chat, llm_api.responses, llm_api.messages])
def test_counts_are_read_from_a_stream_byte_by_byte(answer):
    data = b"".join(answer({"model": "m", "stream": True, "stream_options": {"include_usage": True}}))
    usage = Usage()
    meter = EventMeter(usage, hide_usage=False)
    assert b"".join(meter.feed(bytes([byte])) for byte in data) == data
    assert (usage.final, usage.reported()) == (True, (llm_api.INPUT_TOKENS, llm_api.OUTPUT_TOKENS, False))


def test_cached_input_counts_and_a_models_own_words_do_not():
    usage = Usage()
    meter = BodyMeter(usage)
    counts = {"input_tokens": 1, "cache_read_input_tokens": 20, "output_tokens": 3}
    meter.feed(json.dumps({"usage": counts, "content": [{"input": {"usage": {"input_tokens": 0}}}]}).encode())
    meter.finish()
    assert usage.reported() == (21, 3, False)


def test_an_estimate_keeps_what_was_reported_and_respects_the_requests_limit():
    usage = Usage()
    EventMeter(usage, hide_usage=False).feed(llm_api.messages({"model": "m", "stream": True})[0])
    assert not usage.final
    assert usage.estimate(9000, seconds=2, output_limit=None) == (llm_api.INPUT_TOKENS, 200, True)
    assert usage.estimate(9000, seconds=2, output_limit=50).output == 50


@pytest.mark.parametrize("saved", ["sk-1", "sk-1\n", "\ufeffsk-1\r\n", "  sk-1\u00a0\n\n", "Bearer sk-1"])
def test_a_key_file_as_people_save_it(saved):
    assert parse_key(saved.encode(), "Bearer ") == "sk-1"


@pytest.mark.parametrize(
    "saved", [b"\n", b"sk-1\nsk-2", b'"sk-1"', b"OPENAI_API_KEY=sk-1", "sk-1".encode("utf-16")]
)
def test_a_doubtful_key_file_is_refused_without_being_quoted(saved):
    with pytest.raises(KeyFileError) as refused:
        parse_key(saved, "Bearer ")
    assert "sk-1" not in str(refused.value)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"upstream": "http://llm.example.com"}, "allow_plain_http"),
        ({"upstream": "llm.example.com"}, "must be a URL"),
        ({"upstream": "https://user:hunter2@llm.example.com"}, "key_file"),
        ({"upstream": "https://llm.example.com/a/../b"}, "plain path"),
        ({"preset": "openai"}, "key_file is needed"),
        ({"preset": "openai-compatible"}, "upstream"),
        ({"preset": "other", "upstream": "https://llm.example.com"}, "anthropic"),
        ({"upstream": "https://llm.example.com", "allow_paths": ["/a/../b"]}, "not a path rule"),
        ({"upstream": "https://llm.example.com", "keyfile": "/k"}, "keyfile"),
        ({"upstream": "https://llm.example.com", "header": "a\r\nb"}, "header"),
    ],
)
def test_a_bad_route_is_refused_with_its_cause(settings, cause):
    with pytest.raises(ValueError, match=cause) as refused:
        LlmRoute(**settings)
    assert "hunter2" not in str(refused.value)


def test_the_prefix_follows_the_header():
    assert LlmRoute(preset="anthropic", key_file="/k").key_prefix == ""
    assert LlmRoute(preset="deepseek", key_file="/k").key_prefix == "Bearer "
    assert McpRoute(upstream="https://mcp.example.com", prefix="Bearer").key_prefix == "Bearer "


def test_path_rules():
    rules = PathRules(["GET /files/*", "batches/**"])
    assert rules.allow("GET", "/files/a") and rules.allow("POST", "/batches/a/cancel")
    assert not (rules.allow("GET", "/files/a/content") or rules.allow("DELETE", "/files/a"))
    assert stays_below_base("/v1/models/vendor%2Fname:8b")
    assert not stays_below_base("/files/a%2Fcontent")


def check(request, hosts):
    check_fetches(reach_of(request), hosts)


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


def test_a_body_of_too_many_values_is_refused_unparsed():
    assert len(parse_document(b"[" + b"1," * 900_000 + b"1]")) == 900_001
    with pytest.raises(Refusal, match="commas and brackets"):
        parse_document(b"[" + b"{}," * 900_000 + b"1]")


def test_a_seal_opens_only_where_it_was_made_and_never_carries_the_key():
    value = f"/messages?key={quote(SECRET, safe='')}&again={SECRET}".encode()
    sealed = Seals("task", "docs", KEY).seal("endpoint", value)
    assert b"sk-ab" not in urlsafe_b64decode(sealed.partition(b".")[0] + b"==")
    assert Seals("task", "docs", KEY).open("endpoint", sealed) == value
    assert Seals("task", "docs", KEY).open("session", sealed) is None
    assert Seals("task", "wiki", KEY).open("endpoint", sealed) is None
    assert Seals("other", "docs", KEY).open("endpoint", sealed) is None


def test_an_endpoint_stays_on_the_routes_origin():
    upstream = "https://mcp.example.com/a/sse"
    assert endpoint_target(upstream, b"post?s=1") == b"/a/post?s=1"
    assert endpoint_target(upstream, b"https://MCP.example.com:443/post") == b"/post"
    for elsewhere in (b"//other.example.com/post", b"http://mcp.example.com/post", b"/a b"):
        with pytest.raises(BrokenReply):
            endpoint_target(upstream, elsewhere)


def test_a_list_of_tools_is_filtered_inside_a_batch_and_keeps_its_cursor():
    rewriter = Rewriter("docs", "https://mcp.example.com", Seals("task", "docs", KEY), lambda: {"a"})
    listing = {"id": 1, "result": {"tools": [{"name": "a"}, {"name": "b"}], "nextCursor": "2"}}
    filtered, untouched = json.loads(rewriter.document(json.dumps([listing, {"id": 2}]).encode()))
    assert (filtered["result"], untouched) == ({"tools": [{"name": "a"}], "nextCursor": "2"}, {"id": 2})


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_a_keep_alive_comment_needs_no_blank_line(line_end):
    buffer, comment = EventBuffer(), b": alive" + line_end
    assert buffer.feed(comment) == comment
    assert b"".join(buffer.feed(bytes([byte])) for byte in comment) == comment
    assert buffer.feed(b"id: 1" + line_end + comment) == b""


@pytest.mark.parametrize("before", ["", "Bearer ", "key: "])
def test_a_key_inside_base64_is_masked(before):
    key = "sk-0123456789abcdefghijk"
    masked = Mask([key]).apply(b64encode(f"{before}{key}, and more".encode()))
    assert masked.count(b"*") >= len(key) * 4 // 3 - 2


def test_compaction_and_advice_count_though_the_totals_leave_them_out():
    answer = {"input_tokens": 10, "output_tokens": 2}
    compaction = {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 30}
    usage = Usage()
    usage.read({"usage": answer | {"iterations": [compaction, answer]}})
    assert usage.reported() == (1010, 32, False)


def test_deepseek_serves_completions_under_beta():
    rules = PathRules(PRESETS["deepseek"].paths)
    assert rules.allow("POST", "/beta/completions") and rules.allow("POST", "/beta/chat/completions")
    assert not rules.allow("GET", "/user/balance")


@pytest.mark.parametrize("url", ["b.example.com/x", "//b.example.com/x", "http://a.example.com/x"])
def test_an_address_is_checked_as_the_provider_would_complete_it(url):
    with pytest.raises(Refusal):
        check(user_says({"image_url": url}), HostRules(["a.example.com:443"]))
