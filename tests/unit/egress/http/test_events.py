import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandgate.egress.http.events import EventBuffer, fields_of, split_events
from sandgate.egress.http.refusal import BrokenReply
from tests.unit.egress.pieces import cuts, pieces, quick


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


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_a_keep_alive_comment_needs_no_blank_line(line_end):
    buffer, comment = EventBuffer(), b": alive" + line_end
    assert buffer.feed(comment) == comment
    assert b"".join(buffer.feed(bytes([byte])) for byte in comment) == comment
    assert buffer.feed(b"id: 1" + line_end + comment) == b""
