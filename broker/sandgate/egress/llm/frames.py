"""Reads token counts out of Bedrock's streams, which are in AWS's binary frames.

botocore's parser would take its memory into every broker, and gathers frames of any size.
"""

import re
from binascii import a2b_base64
from collections.abc import Iterator
from contextlib import suppress
from struct import Struct

from sandgate.egress.llm.usage import Usage
from sandgate.egress.steps import SLICE_BYTES

CONTENT_TYPE = b"application/vnd.amazon.eventstream"
_PRELUDE = Struct(">II4x")  # the lengths of the frame and of its headers, and a checksum
_CHECKSUM_BYTES = 4
_FRAMES_PER_STEP = 64
_MODELS_OWN_EVENT = re.compile(rb'\{(?:\s*"p": ?"\w*",)?\s*"bytes": ?"([^"]*)"')


class FrameMeter:
    """Passes a stream on. A frame that is too large to read counts as written text."""

    __slots__ = ("_skipping", "_unfinished", "_usage")

    def __init__(self, usage: Usage) -> None:
        self._usage = usage
        self._unfinished = bytearray()
        self._skipping = 0

    def held_bytes(self) -> int:
        return len(self._unfinished)

    def feed(self, piece: bytes) -> Iterator[bytes | None]:
        usage, data, frames = self._usage, self._unfinished, 0
        usage.streamed_bytes += len(piece)
        data += piece
        while data:
            if self._skipping:
                skipped = min(self._skipping, len(data))
                usage.wrote(skipped)
                self._skipping -= skipped
                del data[:skipped]
                continue
            if len(data) < _PRELUDE.size:
                break
            length, header_bytes = _PRELUDE.unpack_from(data)
            start, end = _PRELUDE.size + header_bytes, length - _CHECKSUM_BYTES
            if start > end or length > SLICE_BYTES:
                self._skipping = length if start <= end else 1 << 62  # after damage, no frame can be found
                continue
            if len(data) < length:
                break
            self._read(bytes(data[start:end]))
            del data[:length]
            if not (frames := frames + 1) % _FRAMES_PER_STEP:
                yield None
        yield piece

    def finish(self) -> tuple[()]:
        return ()

    def _read(self, payload: bytes) -> None:
        if wrapped := _MODELS_OWN_EVENT.match(payload):
            with suppress(ValueError):
                payload = a2b_base64(wrapped[1])
        self._usage.count_text(payload)
        self._usage.read_json(payload)
