import gzip
from compression import zstd

import pytest

from sandgate.egress.http.compression import PIECE_BYTES, Inflater, inflate_request
from sandgate.egress.http.refusal import Refusal
from tests.unit.egress.pieces import done


def test_inflating_is_bounded_and_reads_every_member():
    inflated = list(Inflater([b"gzip"]).feed(gzip.compress(bytes(5 << 20)) + gzip.compress(b"end")))
    assert max(map(len, inflated)) == PIECE_BYTES
    assert b"".join(inflated) == bytes(5 << 20) + b"end"


@pytest.mark.parametrize(("coding", "compress"), [(b"zstd", zstd.compress), (b"gzip", gzip.compress)])
def test_a_request_is_inflated_in_small_steps_that_are_charged(coding, compress):
    body, charges = compress(bytes(1 << 20)) + compress(b"end"), []
    assert done(inflate_request(body, [coding], 2 << 20, charges.append)) == bytes(1 << 20) + b"end"
    assert sum(charges) > 1 << 20 and max(charges) <= 2 * PIECE_BYTES
    for given, limit, status in ((body, 1 << 20, 413), (body[:-2], 2 << 20, 400), (b"plain text", 99, 400)):
        with pytest.raises(Refusal) as refused:
            done(inflate_request(given, [coding], limit, charges.append))
        assert refused.value.status == status
