"""Masks the messages that a server sends on a WebSocket. They are never compressed: none is negotiated."""

from collections.abc import Iterator

from sandgate.contract.masking import Mask, MaskedStream

WHOLE_FRAME_BYTES = 1 << 16
_FINAL, _CONTROL, _MASKED = 0x80, 0x08, 0x80
_RESERVED = 0x70


def _frame(first: int, payload: bytes) -> bytes:
    size = len(payload)
    if size < 126:
        return bytes((first, size)) + payload
    length = b"\x7e" + size.to_bytes(2) if size < 1 << 16 else b"\x7f" + size.to_bytes(8)
    return bytes((first,)) + length + payload


class MaskedFrames:
    """A large frame goes on as several. Raises ValueError."""

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._message = MaskedStream(mask)
        self._pending = b""
        self._first = 0  # byte of the frame that is passing
        self._left = 0  # of its payload

    def held_bytes(self) -> int:
        return len(self._pending)

    def feed(self, data: bytes) -> Iterator[bytes]:
        data = self._pending = self._pending + data
        position = 0
        while position < len(data):
            if not self._left:
                start = self._read_head(data, position)
                if start is None:
                    break
                position = start
            payload = data[position : position + self._left]
            position += len(payload)
            self._left -= len(payload)
            yield self._pass_on(payload)
        self._pending = data[position:]

    def _read_head(self, data: bytes, position: int) -> int | None:
        """Where the payload starts, once the head is in, and all of a small frame."""
        if len(data) < position + 2:
            return None
        first, size = data[position : position + 2]
        if first & _RESERVED or size & _MASKED or (first & _CONTROL and size > 125):
            raise ValueError("the upstream sent a WebSocket frame that cannot be masked")
        start = position + 2 + {126: 2, 127: 8}.get(size, 0)
        size = size if size < 126 else int.from_bytes(data[position + 2 : start])
        if len(data) < start + (size if size <= WHOLE_FRAME_BYTES else 0):
            return None
        self._first, self._left = first, size
        return start

    def _pass_on(self, payload: bytes) -> bytes:
        first = self._first
        if first & _CONTROL:
            return _frame(first, self._mask.apply(payload))
        payload = self._message.feed(payload)
        if self._left:
            first, self._first = first & ~_FINAL, first & _FINAL
        elif first & _FINAL:
            payload += self._message.finish()
            self._message = MaskedStream(self._mask)
        return _frame(first, payload)
