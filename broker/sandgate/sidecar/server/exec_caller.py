"""The caller of /v1/exec, which has no files and gets one answer."""

import base64
import json
import os
import socket

from sandgate.shim import wire
from sandgate.sidecar.caller import STALL_SECONDS, Caller
from sandgate.sidecar.errors import Rejected
from sandgate.sidecar.server.http import response_head

MAX_BUFFERED_BYTES = 4 << 20


class ExecCaller(Caller):
    def __init__(self, connection: socket.socket, body: bytes) -> None:
        super().__init__(connection)
        try:
            request = json.loads(body)
            self.arguments = request["args"]
            if not isinstance(self.arguments, list) or any(b"\0" in os.fsencode(a) for a in self.arguments):
                raise ValueError("args must be a list of strings")
            encoded = request.get("stdin_b64")
            self.stdin = base64.b64decode(
                "".join(str.split("" if encoded is None else encoded)), validate=True
            )
        except ValueError, TypeError, KeyError, RecursionError:
            raise Rejected(400, "invalid request") from None
        self._output = {wire.STDOUT: bytearray(), wire.STDERR: bytearray()}
        self._truncated = False

    def accept(self) -> None:
        """Nothing is sent before the end, so a failure can still become an HTTP error."""

    def write(self, stream: int, data: bytes | memoryview) -> None:
        room = MAX_BUFFERED_BYTES - len(self._output[stream])
        self._output[stream] += data[:room]
        self._truncated |= len(data) > room

    def finish(self, exit_code: int) -> None:
        parts = [
            b'{"exit_code": %d, "stdout_b64": "' % exit_code,
            base64.b64encode(self._output.pop(wire.STDOUT)),
            b'", "stderr_b64": "',
            base64.b64encode(self._output.pop(wire.STDERR)),
            b'", "truncated": %b}' % json.dumps(self._truncated).encode(),
        ]
        self.accepted = True
        self.connection.settimeout(STALL_SECONDS)
        for part in (response_head(200, sum(map(len, parts))), *parts):
            self.connection.sendall(part, 0 if part is parts[-1] else socket.MSG_MORE)
