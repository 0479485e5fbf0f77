"""Passes an upstream's reply to the client: inflated, then read or rewritten, and masked last."""

from typing import Protocol

from sandgate.egress import exchange as seam
from sandgate.egress.exchange import Exchange, Headers, Reply
from sandgate.egress.routes.compression import Inflater
from sandgate.egress.routes.headers import content_codings, header, is_event_stream, reply_headers
from sandgate.egress.routes.masking import Mask, MaskedStream
from sandgate.egress.routes.refusal import Refusal

WHOLE_REPLY_BYTES = 1 << 18
_REDIRECTS = (301, 302, 303, 307, 308)


class Filter(Protocol):
    def feed(self, piece: bytes) -> bytes: ...

    def finish(self) -> bytes: ...


async def relay(exchange: Exchange, reply: Reply, headers: Headers, mask: Mask, body_filter: Filter) -> None:
    if reply.status in _REDIRECTS:
        # With a Location, the client would follow it and take its token along.
        raise Refusal(reply.status, "the upstream redirected, and redirects are not followed")
    codings = content_codings(headers)
    length = header(headers, b"content-length")
    returned = reply_headers(headers, mask)

    if (
        length is not None
        and int(length) <= WHOLE_REPLY_BYTES
        and not codings
        and not is_event_stream(headers)
    ):
        body = body_filter.feed(b"".join([piece async for piece in reply])) + body_filter.finish()
        exchange.respond(reply.status, returned, mask.apply(body))
        return

    inflater = Inflater(codings) if codings else None
    masked = MaskedStream(mask)
    exchange.start(reply.status, returned)
    try:
        async for received in reply:
            for piece in inflater.feed(received) if inflater else (received,):
                if ready := masked.feed(body_filter.feed(piece)):
                    await exchange.write(ready)
        if inflater:
            inflater.finish()
        if rest := masked.feed(body_filter.finish()) + masked.finish():
            await exchange.write(rest)
    except seam.Refusal as broken:
        exchange.reason = broken.reason
        exchange.abort()
    else:
        exchange.end()
