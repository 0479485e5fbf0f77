import gzip

from sandgate.egress.http.compression import PIECE_BYTES, Inflater


def test_inflating_is_bounded_and_reads_every_member():
    inflated = list(Inflater([b"gzip"]).feed(gzip.compress(bytes(5 << 20)) + gzip.compress(b"end")))
    assert max(map(len, inflated)) == PIECE_BYTES
    assert b"".join(inflated) == bytes(5 << 20) + b"end"
