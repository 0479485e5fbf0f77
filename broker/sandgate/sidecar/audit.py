"""The JSON lines on the sidecar's stdout, and the allowance that keeps a flood from rotating them away."""

import json
import threading
import time

from sandgate.shim import wire

# A kubelet rotates a log at 10 MiB by default, and keeps five files.
ALLOWANCE_BYTES = 8 << 20
SECONDS_PER_BYTE = 3600 / (1 << 20)
NOTICE_SECONDS = 60

_lock = threading.Lock()
_repaid_at = _next_notice = 0.0
_unrecorded = 0


def has_room() -> bool:
    """False while the log's allowance is used up. The caller then refuses, and the refusal is counted."""
    global _next_notice, _unrecorded
    now = time.monotonic()
    used_up = _repaid_at > now + ALLOWANCE_BYTES * SECONDS_PER_BYTE
    _unrecorded += used_up
    if _unrecorded and now >= _next_notice:
        log("request", decision="deny", reason="log allowance used up", count=_unrecorded)
        _next_notice, _unrecorded = now + NOTICE_SECONDS, 0
    return not used_up


def log(event: str, **fields: object) -> None:
    global _repaid_at
    now = time.time()
    stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(now)) + f".{int(now % 1 * 1000):03d}Z"
    line = json.dumps({"event": event, "time": stamp, **fields}) + "\n"
    with _lock:
        _repaid_at = max(_repaid_at, time.monotonic()) + len(line) * SECONDS_PER_BYTE
        wire.write_all(1, line.encode())
