"""An upload in signed chunks, signed again as it passes. Its length stays the same."""

import re
from hashlib import sha256

from sandgate.egress.aws.request import unreadable
from sandgate.egress.aws.signing import Signature

# A signature comes before its data, so one chunk is held. The SDKs send 64 or 128 KiB.
MAX_CHUNK_BYTES = 1 << 18
MAX_TRAILER_BYTES = 1024
MAX_HEAD_BYTES = 128
MIN_CHUNK_BYTES = 8192  # S3's own rule, for all but the last; it bounds the signatures in one step
_HEAD = re.compile(rb"([0-9A-Fa-f]{1,16});chunk-signature=[0-9a-f]{64}\r\n")
_TRAILER = re.compile(rb"(x-amz-checksum-[a-z0-9]+:[!-~]+)(\n?\r\nx-amz-trailer-signature:)[0-9a-f]{64}(\s*)")


class SignedChunks:
    """Its methods raise Refusal."""

    def __init__(self, signature: Signature, has_trailer: bool) -> None:
        self._signature = signature
        self._has_trailer = has_trailer
        self._held = bytearray()
        self._short = self._ended = False

    def feed(self, data: bytes) -> bytes:
        self._held += data
        pieces = []
        while not self._ended and (piece := self._take_chunk()):
            pieces.append(piece)
        if self._ended and len(self._held) > MAX_TRAILER_BYTES:
            raise unreadable("too much follows the last chunk")
        return b"".join(pieces)

    def finish(self) -> bytes:
        if self._ended and not self._has_trailer and self._held == b"\r\n":
            return b"\r\n"
        if self._ended and self._has_trailer and (match := _TRAILER.fullmatch(bytes(self._held))):
            return match[1] + match[2] + self._signature.of_trailer(match[1] + b"\n") + match[3]
        raise unreadable("the body does not end as one in signed chunks must")

    def _take_chunk(self) -> bytes | None:
        held = self._held
        head = _HEAD.match(bytes(held[:MAX_HEAD_BYTES]))
        if head is None:
            if len(held) >= MAX_HEAD_BYTES:
                raise unreadable("a signed chunk must start with SIZE;chunk-signature=")
            return None
        size = int(head[1], 16)
        if size > MAX_CHUNK_BYTES or (size and self._short):
            limits = f"{MIN_CHUNK_BYTES:,} to {MAX_CHUNK_BYTES:,}"
            raise unreadable(f"a signed chunk must have {limits} bytes, and only the last may have fewer")
        ending = b"\r\n" if size else b""
        start, end = head.end(), head.end() + size
        if len(held) < end + len(ending):
            return None
        if not held.startswith(ending, end):
            raise unreadable("a signed chunk is longer than its size")
        data = bytes(held[start:end])
        del held[: end + len(ending)]
        self._short, self._ended = size < MIN_CHUNK_BYTES, not size
        signed = self._signature.of_chunk(sha256(data).hexdigest())
        return b"%b;chunk-signature=%b\r\n%b%b" % (head[1], signed, data, ending)
