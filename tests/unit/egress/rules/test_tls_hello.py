from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandgate.egress.rules.tls_hello import HelloCheck, HelloError
from tests.unit.egress.wire import client_hello, in_records

HELLO = client_hello("example.com")


def passes(data, step, host="example.com"):
    check = HelloCheck(host)
    return any(check.feed(data[at : at + step]) for at in range(0, len(data), step))


@pytest.mark.parametrize("step", [1, 7, 1 << 20])
@pytest.mark.parametrize("record_size", [1, 3, 100, 16_384])
def test_a_hello_however_it_is_split(step, record_size):
    hello = in_records(HELLO, record_size)
    assert not passes(hello[:-1], step)
    assert passes(hello + b"\x14\x03\x03\x00\x01\x01", step)
    with pytest.raises(HelloError, match="sni mismatch"):
        passes(hello, step, "example.org")


def test_names_are_compared_normalised_and_an_address_needs_none():
    assert passes(client_hello("EXAMPLE.com."), 99)
    assert passes(client_hello(None), 99, "192.0.2.1")
    with pytest.raises(HelloError, match="sni mismatch"):
        passes(HELLO, 99, "192.0.2.1")


@pytest.mark.parametrize("step", [1, 999])
@pytest.mark.parametrize(
    "start",
    [
        b"\x15\x03\x01\x00\x02\x01\x5a",
        b"\x16\x03\x01\x00\x00",
        b"\x16\x03\x01\xff\xff",
        b"\x80\x2e\x01\x03\x01",
    ],
    ids=["alert", "empty record", "huge record", "SSL 2"],
)
def test_other_records_before_the_hello_are_refused(start, step):
    with pytest.raises(HelloError):
        passes(start + HELLO, step)


@pytest.mark.parametrize("start", [b"SSH-2.0", b"GET / ", b"\0\0\0\x08", b"\x81\x81\x00\x00"])
def test_other_protocols_pass(start):
    assert passes(start, 1)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(1, len(HELLO) - 1), st.integers(0, 255)), max_size=4))
def test_a_damaged_hello_never_passes_for_another_host(changes):
    hello = bytearray(HELLO)
    for at, value in changes:
        hello[at] = value
    with suppress(HelloError):
        assert not passes(bytes(hello), 999, "other.example")
