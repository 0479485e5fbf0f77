"""A route's reply on its way to the sandbox: inflated, then read or rewritten, and masked last."""

from collections.abc import Iterable, Iterator

from sandgate.contract.masking import MaskedStream
from sandgate.egress.http.compression import Inflater
from sandgate.egress.http.documents import Hold
from sandgate.egress.http.messages import header_lines, lower_names
from sandgate.egress.http.refusal import Headers, Refusal
from sandgate.egress.keys.headers import NOT_RETURNED, content_codings
from sandgate.egress.keys.route import Reader
from sandgate.egress.steps import SLICE_BYTES, Bytes, slices

WHOLE_REPLY_BYTES = 1 << 18
_REDIRECTS = (301, 302, 303, 307, 308)


class MaskedReply:
    """A short reply that a filter reads is gathered, and goes `whole` with its length. Any other streams.

    `length` is the upstream's, where it stays true. Raises Refusal.
    """

    __slots__ = ("_inflater", "filter", "length", "lines", "mask", "only_masked", "stream", "whole")

    def __init__(self, reader: Reader, status: int, headers: Headers, hold: Hold) -> None:
        if status in _REDIRECTS and not reader.verbatim:
            # With a Location, the client would follow it and take its token along.
            raise Refusal(status, "the upstream redirected, and redirects are not followed")
        headers = lower_names(headers)
        fields = dict(headers)
        codings = content_codings(headers) if b"content-encoding" in fields else None
        is_stream = fields.get(b"content-type", b"")[:17].lower() == b"text/event-stream"
        length = None if codings else fields.get(b"content-length")
        self.filter = reader.filter_reply(status, headers, is_stream, hold)
        self.only_masked = not (codings or self.filter)
        is_head = reader.target.method == "HEAD"
        self.length = length if self.only_masked or is_head else None
        self.whole = (
            not (self.length or is_stream) and length is not None and int(length) <= WHOLE_REPLY_BYTES
        )
        self.mask = reader.key.mask
        self.lines = self.mask.apply(header_lines([pair for pair in headers if pair[0] not in NOT_RETURNED]))
        self._inflater = Inflater(codings) if codings else None
        self.stream = MaskedStream(self.mask)

    def feed(self, data: bytes, last: bool) -> Iterator[bytes | None]:
        """Bounded pieces for the client. An empty one is only a point at which to pause."""
        inflater, body_filter = self._inflater, self.filter
        for piece in inflater.feed(data) if inflater else (data,):
            yield from self._masked(body_filter.feed(piece) if body_filter else (piece,))
            if inflater:
                yield None
        if last:
            if inflater:
                inflater.finish()
            if body_filter:
                yield from self._masked(body_filter.finish())
            if not self.whole:
                yield self.stream.finish()

    def _masked(self, pieces: Iterable[Bytes | None]) -> Iterator[bytes | None]:
        """The pieces of a whole reply are masked once they are joined."""
        for piece in pieces:
            if piece is None:
                yield None
                continue
            for part in (bytes(piece),) if len(piece) <= SLICE_BYTES else slices(piece):
                yield part if self.whole else self.stream.feed(part)
