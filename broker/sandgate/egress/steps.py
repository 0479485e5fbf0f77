"""Work in steps, so that none of it holds the process for long.

Such work is a generator. A bare `yield` marks a point at which other tasks may have a turn. Yielding a
future, or a function that takes a callback, waits for it. `net.worker.Worker` runs the steps.
"""

from collections.abc import Generator, Iterator
from typing import Any

type Steps[T] = Generator[Any, Any, T]
type Bytes = bytes | bytearray | memoryview

SLICE_BYTES = 1 << 16


def slices(data: Bytes, overlap: int = 0) -> Iterator[bytes]:
    """Each slice goes on for `overlap` bytes into the next."""
    view = memoryview(data)
    for start in range(0, len(view), SLICE_BYTES):
        yield bytes(view[start : start + SLICE_BYTES + overlap])


def contains(data: Bytes, wanted: bytes) -> Steps[bool]:
    for piece in slices(data, len(wanted)):
        if wanted in piece:
            return True
        yield
    return False
