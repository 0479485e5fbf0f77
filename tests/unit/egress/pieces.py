"""For the tests of parts that do no I/O."""

from itertools import pairwise

from hypothesis import settings
from hypothesis import strategies as st

from sandgate.contract.masking import Mask
from sandgate.egress.keys.sources import Key

SECRET = "sk-ab/sk-ab+c"
KEY = Key(SECRET.encode(), Mask([SECRET]))
quick = settings(derandomize=True, max_examples=200, deadline=None, database=None)
cuts = st.lists(st.integers(0, 120), max_size=12)


def pieces(data, positions):
    return [data[start:end] for start, end in pairwise([0, *sorted(positions), None])]


def unmetered(_size):
    pass


def done(steps):
    """The result of steps that never wait."""
    try:
        while True:
            assert next(steps) is None
    except StopIteration as end:
        return end.value
