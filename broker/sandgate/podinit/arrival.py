"""Tells the broker that this address now belongs to a new pod, so that it inherits no other task's policy."""

import time

from sandgate.podinit.endpoint import Endpoint, InitError

ANSWER_SECONDS = 5
PAUSE_SECONDS = 0.05
MAX_ANSWER_BYTES = 1 << 20
UNREACHABLE = "cannot be reached"


def announce(broker: Endpoint, token: str, wait_seconds: float, unreachable_advice: str = "") -> bytes:
    """The broker's authority in PEM, if it has one.

    Retries, since the broker may be restarting or the pod's policy still on its way.
    """
    if not (token.isascii() and token.isprintable()):
        raise InitError("SANDGATE_TASK_TOKEN holds characters that no token has")
    deadline = time.monotonic() + wait_seconds
    while True:
        try:
            return attempt(broker, token)
        except InitError as cause:
            if time.monotonic() >= deadline:
                advice = unreachable_advice if str(cause).startswith(UNREACHABLE) else ""
                raise InitError(f"the egress broker at {broker} {cause}{advice}") from None
        time.sleep(PAUSE_SECONDS)


def attempt(broker: Endpoint, token: str) -> bytes:
    # Importing http.client would take longer than the rest of the init step.
    request = (
        f"POST /broker/arrival HTTP/1.1\r\nHost: {broker}\r\nAuthorization: Bearer {token}\r\n"
        "Accept: application/pem-certificate-chain\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
    )
    try:
        with broker.connect(timeout=1) as connection, connection.makefile("rb") as answer:
            connection.settimeout(ANSWER_SECONDS)
            connection.sendall(request.encode())
            status_line = answer.readline(100)
            status = status_line.split()[1:2]
            body = answer.read(MAX_ANSWER_BYTES).partition(b"\r\n\r\n")[2] if status == [b"200"] else b""
    except OSError as error:
        raise InitError(f"{UNREACHABLE}: {error.strerror or error}") from None
    if status == [b"204"] or body.rstrip().endswith(b"-----END CERTIFICATE-----"):
        return body
    if status == [b"401"]:
        raise InitError("does not accept this pod's task token")
    raise InitError(f"answered the arrival with {status_line.strip().decode('latin-1')!r}")
