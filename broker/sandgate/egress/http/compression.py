"""Undoes the compression of an upstream that was asked for none, so that its reply can be masked."""

import zlib
from collections.abc import Iterator

from sandgate.egress.http.refusal import BrokenReply

PIECE_BYTES = 1 << 16
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Inflater:
    def __init__(self, codings: list[bytes]) -> None:
        if codings not in ([b"gzip"], [b"x-gzip"], [b"deflate"]):
            raise BrokenReply("the upstream compressed its reply in a way that the broker cannot inspect")
        self._member = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._complete = True

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Yields bounded pieces, however much `data` expands."""
        piece = b""
        while data or (len(piece) == PIECE_BYTES and not self._complete):
            try:
                piece = self._member.decompress(data, PIECE_BYTES)
            except zlib.error:
                raise BrokenReply("the upstream's compressed reply is damaged") from None
            self._complete = self._member.eof
            data = self._member.unused_data if self._complete else self._member.unconsumed_tail
            if self._complete:
                self._member = zlib.decompressobj(_GZIP_OR_ZLIB)
            yield piece

    def finish(self) -> None:
        if not self._complete:
            raise BrokenReply("the upstream's compressed reply is cut short")
