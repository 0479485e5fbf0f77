import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.frames import Frame, Opcode
from websockets.protocol import CLIENT, Protocol

from sandgate.contract.masking import Mask
from sandgate.egress.http.websocket import MaskedFrames

KEY = b"the-key-0123456789"


@settings(derandomize=True, max_examples=60, database=None, deadline=None)
@given(st.sampled_from([0, 100, 65_530, 70_000]), st.integers(0, len(KEY)), st.integers(5, 70_000))
def test_a_key_is_masked_however_frames_and_reads_cut_it(padding, cut, read_size):
    frames = [
        Frame(Opcode.BINARY, bytes(padding) + KEY + KEY[:cut], fin=False),
        Frame(Opcode.PING, KEY),
        Frame(Opcode.CONT, KEY[cut:] + bytes(padding)),
        Frame(Opcode.BINARY, b""),
    ]
    sent = b"".join(frame.serialize(mask=False) for frame in frames)
    masker, client = MaskedFrames(Mask([KEY.decode()])), Protocol(CLIENT, max_size=None)
    for start in range(0, len(sent), read_size):
        client.receive_data(b"".join(masker.feed(sent[start : start + read_size])))
    *message, empty = received = client.events_received()
    stars = b"*" * len(KEY)
    assert [frame.data for frame in received if frame.opcode == Opcode.PING] == [stars]
    assert b"".join(frame.data for frame in message if frame.opcode != Opcode.PING) == bytes(
        padding
    ) + 2 * stars + bytes(padding)
    assert message[-1].fin and empty == frames[-1]


def test_a_compressed_frame_is_refused():
    with pytest.raises(ValueError, match="cannot be masked"):
        list(MaskedFrames(Mask()).feed(b"\xc1\x01a"))
