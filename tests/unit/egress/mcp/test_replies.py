import json
from base64 import urlsafe_b64decode
from urllib.parse import quote

import pytest

from sandgate.egress.http.events import fields_of, split_events
from sandgate.egress.http.refusal import BrokenReply
from sandgate.egress.mcp.replies import EventRewriter, Rewriter, endpoint_target
from sandgate.egress.mcp.signed_ids import SignedIds
from tests.unit.egress.pieces import KEY, SECRET, done, pieces, unmetered


def test_a_signed_id_holds_only_where_it_was_made_and_never_carries_the_key():
    value = f"/messages?key={quote(SECRET, safe='')}&again={SECRET}".encode()
    signed = SignedIds("task", "docs", KEY).sign("endpoint", value)
    assert b"sk-ab" not in urlsafe_b64decode(signed.partition(b".")[0] + b"==")
    assert SignedIds("task", "docs", KEY).verify("endpoint", signed) == value
    assert SignedIds("task", "docs", KEY).verify("session", signed) is None
    assert SignedIds("task", "wiki", KEY).verify("endpoint", signed) is None
    assert SignedIds("other", "docs", KEY).verify("endpoint", signed) is None


def test_an_endpoint_stays_on_the_routes_origin():
    upstream = "https://mcp.example.com/a/sse"
    assert endpoint_target(upstream, b"post?s=1") == b"/a/post?s=1"
    assert endpoint_target(upstream, b"https://MCP.example.com:443/post") == b"/post"
    for elsewhere in (b"//other.example.com/post", b"http://mcp.example.com/post", b"/a b"):
        with pytest.raises(BrokenReply):
            endpoint_target(upstream, elsewhere)


def test_a_list_of_tools_is_filtered_inside_a_batch_and_keeps_its_cursor():
    rewriter = Rewriter(
        "docs", "https://mcp.example.com", SignedIds("task", "docs", KEY), lambda: {"a"}, unmetered
    )
    listing = {"id": 1, "result": {"tools": [{"name": "a"}, {"name": "b"}], "nextCursor": "2"}}
    filtered, untouched = json.loads(done(rewriter.document(json.dumps([listing, {"id": 2}]).encode())))
    assert (filtered["result"], untouched) == ({"tools": [{"name": "a"}], "nextCursor": "2"}, {"id": 2})


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_large_event_is_rewritten_as_a_small_one_is(line_end):
    ids = SignedIds("task", "docs", KEY)
    events = EventRewriter(Rewriter("docs", "https://mcp.example.com", ids, lambda: {"a"}, unmetered))
    kept = {"name": "a", "description": "x" * 2_000_000}
    listing = json.dumps({"id": 1, "result": {"tools": [{"name": "b"}] * 9000 + [kept]}}).encode()
    stream = b"id: 1\ndata: %b\nevent: message\n\ndata: next\n\n".replace(b"\n", line_end) % listing
    cut = pieces(stream, range(0, len(stream), 65_536))
    passed = b"".join(part for piece in cut for part in events.feed(piece) if part)
    large, small = map(fields_of, split_events(passed))
    assert json.loads(bytes(large[b"data"])) == {"id": 1, "result": {"tools": [kept]}}
    assert (ids.verify("event", large[b"id"]), large[b"event"], small) == (
        b"1",
        b"message",
        {b"data": b"next"},
    )
