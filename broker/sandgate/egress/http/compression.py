"""Undoes compression, so that a request can be checked and a reply masked."""

import zlib
from collections.abc import Iterator
from compression import zstd

from sandgate.egress.http.documents import Hold
from sandgate.egress.http.refusal import BrokenReply, Refusal
from sandgate.egress.steps import Bytes, Steps, slices

PIECE_BYTES = 1 << 16
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_ZSTD_WINDOW_BITS = 23  # 8 MiB, the most that HTTP allows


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


class _ZstdInflater:
    def __init__(self) -> None:
        self._frame: zstd.ZstdDecompressor | None = None

    def feed(self, data: bytes) -> Iterator[bytes]:
        while data or (self._frame and not self._frame.needs_input):
            frame = self._frame or zstd.ZstdDecompressor(
                options={zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_BITS}
            )
            yield frame.decompress(data, PIECE_BYTES)
            self._frame, data = (None, frame.unused_data) if frame.eof else (frame, b"")

    def finish(self) -> None:
        if self._frame:
            raise zstd.ZstdError("cut short")


def inflate_request(body: Bytes, codings: list[bytes], limit: int, hold: Hold) -> Steps[bytearray]:
    try:
        inflater = _ZstdInflater() if codings == [b"zstd"] else Inflater(codings)
    except BrokenReply:
        raise Refusal(
            415, "the request's encoding cannot be checked", "use one of zstd, gzip and deflate"
        ) from None
    inflated = bytearray()
    try:
        for data in slices(body):
            for piece in inflater.feed(data):
                if len(inflated) + len(piece) > limit:
                    raise Refusal(413, "the body is too large", f"it may inflate to {limit:,} bytes")
                # zstd's window has a second copy of the start.
                hold(len(piece) * (2 if len(inflated) < 1 << _ZSTD_WINDOW_BITS else 1))
                inflated += piece
                yield
        inflater.finish()
    except BrokenReply, zstd.ZstdError:
        raise Refusal(400, "the compressed body is damaged, or needs a window of over 8 MiB") from None
    return inflated
