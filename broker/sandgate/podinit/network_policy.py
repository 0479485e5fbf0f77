"""Proof that the cluster enforces NetworkPolicy: one port of the broker answers, another does not."""

import errno
import time

from sandgate.podinit.endpoint import Endpoint, InitError

SILENT_PROBES = 3  # one lost packet must not pass for a policy
MIN_PROBE_SECONDS = 0.12
PAUSE_SECONDS = 0.05
# What a policy that drops or rejects looks like; a timeout has no errno. Any other error proves nothing.
BLOCKED = (None, errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EPERM, errno.EACCES)


def answer_time(endpoint: Endpoint, timeout: float) -> float | None:
    started = time.monotonic()
    try:
        endpoint.connect(timeout).close()
    except OSError as error:
        if error.errno not in BLOCKED:
            raise InitError(f"cannot probe {endpoint}: {error.strerror}") from None
        return None
    return time.monotonic() - started


def doubt(broker: Endpoint, canary: Endpoint) -> str | None:
    """Why enforcement is not proved, or None. The broker is the control, before the canary and after."""
    unreachable = (
        f"cannot prove that NetworkPolicy is enforced: the egress broker at {broker} does not answer"
    )
    round_trip = answer_time(broker, 1)
    if round_trip is None:
        return unreachable
    for _ in range(SILENT_PROBES):
        if answer_time(canary, max(MIN_PROBE_SECONDS, 5 * round_trip)) is not None:
            return (
                f"NetworkPolicy is not enforced in this cluster: the canary port {canary} answered; "
                "use a network plugin that enforces it, or set egress.lock=nftables"
            )
    return unreachable if answer_time(broker, 1) is None else None


def prove(broker: Endpoint, canary: Endpoint, wait_seconds: float) -> None:
    """A network plugin may take a moment to apply the policy to a new pod, so keep trying for a while."""
    if canary.packed != broker.packed:
        raise InitError(
            f"the canary {canary} must be a port of the broker's address, or silence proves nothing"
        )
    deadline = time.monotonic() + wait_seconds
    while cause := doubt(broker, canary):
        if time.monotonic() >= deadline:
            raise InitError(cause)
        time.sleep(PAUSE_SECONDS)
