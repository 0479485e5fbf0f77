"""The JSON lines on the sidecar's stdout."""

import json
import threading
import time

from sandgate.shim import wire

_lock = threading.Lock()


def log(event: str, **fields: object) -> None:
    now = time.time()
    stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(now)) + f".{int(now % 1 * 1000):03d}Z"
    line = json.dumps({"event": event, "time": stamp, **fields}) + "\n"
    with _lock:
        wire.write_all(1, line.encode())
