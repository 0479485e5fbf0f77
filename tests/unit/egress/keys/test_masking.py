from base64 import b64encode
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandgate.contract.masking import Mask, MaskedStream
from tests.unit.egress.pieces import KEY, SECRET, cuts, pieces, quick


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


@pytest.mark.parametrize("before", ["", "Bearer ", "key: "])
def test_a_key_inside_base64_is_masked(before):
    key = "sk-0123456789abcdefghijk"
    masked = Mask([key]).apply(b64encode(f"{before}{key}, and more".encode()))
    assert masked.count(b"*") >= len(key) * 4 // 3 - 2
