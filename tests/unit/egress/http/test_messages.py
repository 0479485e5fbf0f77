import pytest

from sandgate.egress.http.messages import RequestReader
from sandgate.egress.http.refusal import Refusal


@pytest.mark.parametrize("step", [1, 5, 999])
def test_requests_however_they_are_split(step):
    data = (
        b"POST /a HTTP/1.1\r\nX-A: 1\r\nConnection: upgrade\r\nUpgrade: h2c\r\n"
        b"Transfer-Encoding: chunked\r\n\r\n"
        b"2\r\nab\r\n1\r\nc\r\n0\r\nX-T: 2\r\nHost: no\r\n\r\nCONNECT example.com:443 HTTP/1.1\r\n\r\nafter"
    )
    reader = RequestReader()
    for at in range(0, len(data), step):
        reader.feed(data[at : at + step])
    post, tunnel = reader.requests
    assert (post.headers, b"".join(post.body), post.trailers) == ([(b"X-A", b"1")], b"abc", [(b"X-T", b"2")])
    assert (tunnel.target, tunnel.control, reader.rest) == (b"example.com:443", {}, b"after")


@pytest.mark.parametrize("data", [b"GET / HTTP/1.1\r\n\r\n" * 200, b"GET / HTTP/1.1\r\n" + b"A: 1\r\n" * 300])
def test_what_one_connection_can_make_us_hold_is_bounded(data):
    with pytest.raises(Refusal):
        RequestReader().feed(data)
