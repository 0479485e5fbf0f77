"""`sandgate connector`."""

import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from threading import Thread

from sandgate.connector.broker import Broker
from sandgate.connector.connections import Connections
from sandgate.connector.lookups import Lookups
from sandgate.connector.loop import Loop
from sandgate.connector.placeholders import Placeholders
from sandgate.contract.connector import PORT

VARIABLES = ("SANDGATE_EGRESS_ADDRESS", "SANDGATE_TASK_ID", "SANDGATE_TASK_TOKEN")
HEALTH_PORT = 8791
LOOKUP_THREADS = 4


def connector(arguments: list[str]) -> int:
    if arguments or not all(map(os.environ.get, VARIABLES)):
        print(f"usage: sandgate connector, with {', '.join(VARIABLES)} set", file=sys.stderr)
        return 0 if arguments in (["-h"], ["--help"]) else 2
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # a container's first process has no default
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    broker, names, loop = Broker(*(os.environ[name] for name in VARIABLES)), Placeholders(), Loop()
    connections = Connections(loop, socket.create_server(("127.0.0.1", PORT), backlog=1024), broker, names)
    queries = socket.socket(type=socket.SOCK_DGRAM)
    queries.bind(("127.0.0.1", PORT))
    lookups = Lookups(broker, names)
    for _ in range(LOOKUP_THREADS):
        Thread(target=lookups.serve, args=[queries], daemon=True).start()
    Thread(target=_answer_probes, daemon=True).start()
    loop.run(when_idle=connections.pipes.close_spares)
    return 0


def _answer_probes() -> None:
    ipv6 = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if ipv6 else socket.AF_INET
    listener = socket.create_server(("", HEALTH_PORT), family=family, dualstack_ipv6=ipv6)
    while True:
        with suppress(OSError), listener.accept()[0] as probe:
            probe.settimeout(1)
            probe.recv(4096)
            probe.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
