"""HTTP/1.1 messages in and out of bytes, over httptools. No I/O.

The readers only collect while they are fed. Their owners act afterwards, so nothing is forwarded from a
segment that turns out to be malformed.
"""

from http import HTTPStatus
from itertools import chain

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser, HttpResponseParser

from sandgate.egress.http.refusal import Headers, Refusal, UpstreamError

MAX_HEAD_BYTES = 1 << 16
MAX_HEADERS = 256
MAX_LENGTH_DIGITS = 32
MAX_PIPELINED_REQUESTS = 128
MAX_PIPELINED_HEADERS = 2048
PIECE_BYTES, HEADER_BYTES, REQUEST_BYTES = 48, 150, 700  # what the objects take, besides their content
CHUNKED = b"Transfer-Encoding: chunked\r\n"
CLOSE = b"Connection: close\r\n"
UPGRADE = b"Connection: Upgrade\r\nUpgrade: websocket\r\n"

# The headers that a proxy acts on. Of these only Content-Length passes through.
_CONTROL = frozenset(
    b"connection content-length host keep-alive proxy-authenticate proxy-authorization proxy-connection"
    b" te transfer-encoding upgrade".split()
)
_PLAIN_CONNECTION = frozenset((b"keep-alive", b"Keep-Alive", b"close"))
_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}
_join_field = b": ".join


def header_lines(headers: Headers) -> bytes:
    return b"\r\n".join(map(_join_field, headers)) + b"\r\n" if headers else b""


def response_head(status: int, lines: bytes, phrase: bytes = b"") -> bytes:
    return b"HTTP/1.1 %d %b\r\n%b\r\n" % (status, phrase or _PHRASES.get(status, b""), lines)


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


def last_chunk(trailers: Headers) -> bytes:
    return b"0\r\n%b\r\n" % header_lines(trailers)


def lower_names(headers: Headers) -> Headers:
    return [(name.lower(), value) for name, value in headers]


def without(headers: Headers, *names: bytes) -> Headers:
    return [header for header in headers if header[0].lower() not in names]


def _size_of(headers: Headers) -> int:
    return sum(map(len, chain.from_iterable(headers)))


class _Reader:
    __slots__ = ("_control", "_fields", "_taken", "_unfinished")

    def __init__(self) -> None:
        self._fields: Headers = []
        self._control: dict[bytes, bytes] = {}
        self._unfinished = 0  # bytes fed since the last head or piece of body
        self._taken = 0  # what that count was then

    def on_header(self, name: bytes, value: bytes) -> None:
        key = name.lower()
        if key not in _CONTROL:
            self._fields.append((name, value))
        elif key in self._control:
            self._control[key] += b"," + value
        else:
            self._control[key] = value
            if key == b"content-length":
                if len(value) > MAX_LENGTH_DIGITS:  # the parser takes any number of leading zeros
                    raise Refusal(400, "bad request", "Content-Length has too many digits")
                self._fields.append((name, value))

    def _take_head(self) -> tuple[Headers, dict[bytes, bytes]]:
        """The end-to-end headers, and the control headers by lower-case name."""
        fields, control = self._fields, self._control
        self._fields, self._control = [], {}
        if len(fields) > MAX_HEADERS or (
            self._unfinished > MAX_HEAD_BYTES
            and self._start_line_bytes() + len(header_lines([*fields, *control.items()])) > MAX_HEAD_BYTES
        ):
            raise _head_too_large()
        if b"connection" in control and control[b"connection"] not in _PLAIN_CONNECTION:
            named = {name.strip() for name in control[b"connection"].lower().split(b",")} - _CONTROL
            fields = [field for field in fields if field[0].lower() not in named]
        if b"transfer-encoding" in control and control[b"transfer-encoding"].strip().lower() != b"chunked":
            raise Refusal(400, "bad request", "the only Transfer-Encoding that is supported is chunked")
        return fields, control

    def _take_trailers(self) -> Headers:
        fields, self._fields, self._control = self._fields, [], {}
        return without(fields, b"content-length")

    def _start_line_bytes(self) -> int:
        return 0

    def held_bytes(self) -> int:
        """An estimate."""
        return self._unfinished + HEADER_BYTES * len(self._fields)


def _head_too_large() -> Refusal:
    return Refusal(431, "head too large", f"the head exceeds {MAX_HEAD_BYTES} bytes or {MAX_HEADERS} headers")


def _explain(error: HttpParserError) -> Refusal:
    cause = error.__context__
    return cause if isinstance(cause, Refusal) else Refusal(400, "bad request", f"malformed HTTP: {error}")


class Request:
    """`body` holds the pieces that have arrived and that nobody has taken yet."""

    __slots__ = (
        "body",
        "chunked",
        "complete",
        "control",
        "fault",
        "headers",
        "http10",
        "keep_alive",
        "method",
        "target",
        "trailers",
        "websocket",
    )
    trailers: Headers  # of a chunked request, once complete

    def __init__(
        self,
        method: bytes,
        target: bytes,
        headers: Headers,
        control: dict[bytes, bytes],
        http10: bool = False,
        keep_alive: bool = False,
        fault: Refusal | None = None,
    ) -> None:
        self.fault = fault  # stands for input that could not be read
        self.method = method
        self.target = target
        self.headers = headers
        self.control = control
        self.http10 = http10
        self.keep_alive = keep_alive
        self.chunked = b"transfer-encoding" in control
        self.body: list[bytes] = []
        self.complete = False
        self.websocket = False

    @property
    def length(self) -> int:
        """As declared; 0 if it is not."""
        return int(self.control.get(b"content-length", 0))

    @property
    def has_body(self) -> bool:
        return self.chunked or self.length > 0


class RequestReader(_Reader):
    """After CONNECT or a WebSocket request, parsing stops and later bytes collect in `rest`."""

    __slots__ = ("_parser", "_progressed", "_request", "_target", "requests", "rest")
    _request: Request

    def __init__(self) -> None:
        super().__init__()
        self.requests: list[Request] = []
        self.rest: bytes | None = None
        self._target = b""
        self._parser = HttpRequestParser(self)

    def feed(self, data: bytes) -> None:
        """Raises Refusal. The request at fault is then the last one, or is not in `requests`."""
        if self.rest is not None:
            self.rest += data
            return
        self._progressed = False
        self._unfinished += len(data)
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            self._upgrade(data[upgrade.args[0] :])
        except HttpParserError as error:
            raise _explain(error) from None
        if self._progressed:
            self._taken, self._unfinished = self._unfinished, 0
        if self._unfinished > MAX_HEAD_BYTES or len(self._fields) > MAX_HEADERS:
            raise _head_too_large()

    def close(self) -> None:
        """Break the cycle with the parser, so that memory is freed without the garbage collector."""
        self.rest = b""
        self._parser = None  # type: ignore[assignment]

    def held_bytes_with(self, current: Request | None) -> int:
        """For the requests that wait, and the one being served."""
        size = self.held_bytes() + len(self.rest or b"")
        if current:  # its head is also held as it is sent, and in lower case
            size += 3 * (len(current.target) + _size_of([*current.headers, *current.control.items()]))
        if self.requests or (current and current.body):
            size += self._taken
        for request in (*self.requests, current) if current else self.requests:
            size += REQUEST_BYTES + HEADER_BYTES * len(request.headers) + PIECE_BYTES * len(request.body)
        return size

    def _upgrade(self, rest: bytes) -> None:
        request = self._request
        wanted = request.control.get(b"upgrade", b"").strip().lower()
        request.websocket = wanted == b"websocket" and request.method == b"GET" and not request.has_body
        if request.websocket or request.method == b"CONNECT":
            request.keep_alive = False
            self.rest = rest
            return
        # httptools skips the body of any request that offers an upgrade, as curl and Java do with h2c.
        # We decline the offer, and read the request again without it.
        self.requests.pop()
        control = without(list(request.control.items()), b"upgrade", b"content-length")
        version = b"1.0" if request.http10 else b"1.1"
        self._parser = HttpRequestParser(self)
        self._unfinished = 0
        fields = header_lines(request.headers + control)
        self.feed(b"%b %b HTTP/%b\r\n%b\r\n%b" % (request.method, request.target, version, fields, rest))

    def _limit_pipeline(self) -> None:
        headers = sum(len(request.headers) for request in self.requests)
        if len(self.requests) >= MAX_PIPELINED_REQUESTS or headers > MAX_PIPELINED_HEADERS:
            raise Refusal(429, "pipeline limit", "too many requests were sent ahead of their replies")

    def _start_line_bytes(self) -> int:
        return len(self._target)

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_headers_complete(self) -> None:
        parser = self._parser
        headers, control = self._take_head()
        version = parser.get_http_version()
        http10 = version != "1.1"
        if http10 and (version != "1.0" or b"transfer-encoding" in control):
            raise Refusal(400, "bad request", "use HTTP/1.1, or HTTP/1.0 without Transfer-Encoding")
        if self.requests:
            self._limit_pipeline()
        self._request = Request(
            parser.get_method(), self._target, headers, control, http10, parser.should_keep_alive()
        )
        self.requests.append(self._request)
        self._target = b""
        self._progressed = True

    def on_body(self, piece: bytes) -> None:
        self._request.body.append(piece)
        self._progressed = True

    def on_message_complete(self) -> None:
        request = self._request
        request.complete = True
        if request.chunked:
            request.trailers = self._take_trailers()


class ResponseReader(_Reader):
    """Reads the response to one request after each `expect`. `status` is 0 until the final head is in."""

    __slots__ = (
        "_head_only",
        "_parser",
        "_progressed",
        "body",
        "chunked",
        "complete",
        "headers",
        "interim",
        "keep_alive",
        "phrase",
        "rest",
        "sized",
        "status",
        "trailers",
    )
    headers: Headers
    trailers: Headers  # of a chunked response, once complete
    chunked: bool
    sized: bool  # whether the head alone tells where the response ends
    keep_alive: bool
    rest: bytes  # what followed a 101

    def __init__(self) -> None:
        super().__init__()
        self.body: list[bytes] = []
        self.interim: list[bytes] = []  # 1xx heads, ready to send on
        self._head_only = True
        self.complete = False

    def expect(self, head_only: bool) -> None:
        if self._head_only:  # httptools cannot be told that a response has no body, and still waits for it
            self._parser = HttpResponseParser(self)
        self._head_only = head_only
        self.status = 0
        self.phrase = b""
        self.complete = False

    def feed(self, data: bytes) -> None:
        """Raises UpstreamError."""
        self._progressed = False
        self._unfinished += len(data)
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            self.rest = data[upgrade.args[0] :]
        except HttpParserError as error:
            if not self.complete:
                raise _bad_reply(_explain(error).detail) from None
            self.keep_alive = False
        if self._progressed:
            self._taken, self._unfinished = self._unfinished, 0
        if self._unfinished > MAX_HEAD_BYTES or len(self._fields) > MAX_HEADERS:
            raise _bad_reply(_head_too_large().detail)

    def held_bytes(self) -> int:
        return super().held_bytes() + (
            _size_of(self.headers) + HEADER_BYTES * len(self.headers) if self.status else 0
        )

    def feed_eof(self) -> None:
        if self.status and not self.sized and not self.chunked:
            self.trailers = []
            self.complete = True
        self.keep_alive = False

    def close(self) -> None:
        """Break the cycle with the parser, so that memory is freed without the garbage collector."""
        self._parser = None  # type: ignore[assignment]

    def on_message_begin(self) -> None:
        if self.complete:
            raise Refusal(502, "bad reply", "a response that nobody asked for")

    def on_status(self, part: bytes) -> None:
        self.phrase += part

    def on_headers_complete(self) -> None:
        headers, control = self._take_head()
        status = self._parser.get_status_code()
        self._progressed = True
        if status < 200 and status != 101:
            if status < 100 or b"content-length" in control or b"transfer-encoding" in control:
                raise Refusal(502, "bad reply", f"status {status} cannot be framed")
            self.interim.append(response_head(status, header_lines(headers), self.phrase))
            self.phrase = b""
            return
        self.status = status
        self.headers = headers
        self.keep_alive = self._parser.should_keep_alive()
        self.sized = b"content-length" in control or self._head_only or status in (101, 204, 304)
        self.chunked = not self.sized and b"transfer-encoding" in control
        self.complete = self._head_only
        self.rest = b""

    def on_body(self, piece: bytes) -> None:
        if self.complete or not self.status:
            raise Refusal(502, "bad reply", "a body where none can be")
        self.body.append(piece)
        self._progressed = True

    def on_message_complete(self) -> None:
        if self.status:
            self.complete = True
            if self.chunked:
                self.trailers = self._take_trailers()


def _bad_reply(cause: str) -> UpstreamError:
    return UpstreamError(502, "bad reply", f"the upstream's reply was refused: {cause}")
