"""Promise 9: no task can take the broker away from another. `make bench` has the timings."""

import os
import socket
import threading
import time
from contextlib import ExitStack

import psutil
import pytest

from tests.standins.loads import LOADS
from tests.unit.egress.neighbourhood import Neighbourhood
from tests.unit.egress.running import eventually, metric, running_broker
from tests.unit.egress.wire import Sandbox, connect

MOST_BYTES = 0.7 * (1 << 30)


@pytest.fixture(scope="module")
def hood(tmp_path_factory):
    with ExitStack() as stack:
        made = Neighbourhood(stack, tmp_path_factory.mktemp("neighbours"))
        yield made
    assert "Traceback" not in made.broker.stderr.read_text(), made.broker.stderr.read_text()


@pytest.mark.parametrize(
    ("load", "scale", "tasks"),
    [*((load, 1, 1) for load in LOADS), ("text-prompts", 1, 12), ("unread-inflated", 0.25, 50)],
)
def test_a_quiet_task_is_served_and_memory_is_given_back(hood, load, scale, tasks):
    outcome = hood.beside(load, 1.5, scale, tasks)
    assert outcome.seconds and outcome.failures == []
    assert outcome.peak_bytes < MOST_BYTES
    assert not {"400", "401", "404", "407", "500", "503"} & outcome.loud_statuses.keys(), "the load missed"
    eventually(lambda: metric(hood.broker, "memory_used_bytes") < 1 << 20, 200)


def test_a_task_with_a_long_queue_takes_turns_with_one_that_has_none(tmp_path):
    """The broker meets all of it at once, so the order of the records shows whose turn came when."""
    with running_broker(tmp_path) as broker:
        loud, quiet = Sandbox(broker, "loud"), Sandbox(broker, "quiet")
        clients = [(task, task.ask("GET", "http://localhost:1/")) for task in [loud] * 300 + [quiet]]
        assert {client.reply()[0] for _, client in clients} == {403}
        process = psutil.Process(broker.process.pid)
        process.suspend()
        for task, client in clients:
            client.send(task.head("GET", "http://localhost:2/") * (20 if task is loud else 1))
        process.resume()
        eventually(lambda: broker.stdout.read_text().count('"port":2,') == 6001)
        records = [line for line in broker.stdout.read_text().splitlines() if '"port":2,' in line]
        assert next(at for at, line in enumerate(records) if '"quiet"' in line) < 1000


def stalled_tunnels(sandbox, site, count):
    """Tunnels whose upstream has sent all that the kernel takes. Stops at the first refusal."""
    tunnels = []
    while len(tunnels) < count:
        client = sandbox.ask("CONNECT", site.authority)
        try:
            if " 200 " not in (head := client.head()):
                return tunnels, head
            tunnels.append((client, upstream := site.accept()))
            upstream.socket.setblocking(False)
            for _ in range(20):
                upstream.socket.send(bytes(1 << 18))
        except BlockingIOError, ConnectionError:
            time.sleep(0.005)
    return tunnels, ""


def test_socket_buffers_count_and_past_its_share_only_that_task_is_refused(tmp_path, site):
    with running_broker(tmp_path, memory_bytes=200 << 20) as broker:
        loud, quiet = (Sandbox(broker, name, site.authority) for name in ("loud", "quiet"))
        tunnels, refusal = stalled_tunnels(loud, site, 400)
        assert " 429 " in refusal and "memory limit" in refusal and "Retry-After: 1" in refusal
        assert metric(broker, "tasks_past_share") == 1
        quiet.tunnel(site)
        for client, upstream in tunnels:
            client.close(), upstream.close()
        eventually(lambda: metric(broker, "memory_used_bytes") < 1 << 20)
        loud.tunnel(site)


def test_a_reply_left_unread_after_its_connection_closed_still_counts_and_arrives(tmp_path, site):
    with running_broker(tmp_path) as broker:
        loud, clients = Sandbox(broker, "loud", site.authority), []
        for _ in range(30):
            clients.append(client := socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.connect(("127.0.0.1", broker.port))
            client.sendall(
                loud.head("GET", site.url).replace("\r\n", "\r\nConnection: close\r\n", 1).encode()
            )
            (upstream := site.accept()).head()
            upstream.send(
                "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 100000\r\n\r\n" + "x" * 100_000
            )
        eventually(
            lambda: metric(broker, "connections") == 0 and metric(broker, "memory_used_bytes") > 2 << 20
        )
        for client in clients:
            with client, client.makefile("rb") as reply:
                assert reply.read().endswith(b"\r\n\r\n" + b"x" * 100_000)
        eventually(lambda: metric(broker, "memory_used_bytes") < 1 << 20)


def test_tasks_that_came_first_give_way_when_the_budget_is_used_up(tmp_path, site):
    with running_broker(tmp_path, memory_bytes=160 << 20) as broker:
        quiet = Sandbox(broker, "quiet", site.authority).tunnel(site)
        _held = [stalled_tunnels(Sandbox(broker, f"loud-{n}", site.authority), site, 100) for n in range(12)]
        eventually(lambda: metric(broker, "memory_used_bytes") <= metric(broker, "memory_budget_bytes"))
        eventually(lambda: '"reason":"memory limit","status":200' in broker.stdout.read_text())
        assert quiet[0].send("x") and quiet[1].read(1) == b"x"


def test_a_flood_of_records_for_a_slow_log_slows_only_its_own_task(tmp_path, site):
    os.mkfifo(tmp_path / "egress.out")
    reading, slowly = threading.Event(), threading.Event()

    def read_log():
        with open(tmp_path / "egress.out", "rb", buffering=0) as log:
            while reading.wait() and log.read(1 << 16):
                time.sleep(0.3 * slowly.is_set())

    def refusals(client, count):
        replies = b""
        while replies.count(b"\r\n\r\n") < count:
            replies += client.socket.recv(1 << 16) or pytest.fail("closed")
        return replies.count(b" 403 ") == count

    threading.Thread(target=read_log, daemon=True).start()
    with running_broker(tmp_path) as broker:
        loud, quiet, client = Sandbox(broker, "loud"), Sandbox(broker, "quiet"), connect(broker.port)
        batch = loud.head("HEAD", f"http://{'.'.join(['a' * 61] * 4)}/") * 120
        assert all(refusals(client.send(batch), 120) for _ in range(200))
        slowly.set(), reading.set()
        eventually(lambda: metric(broker, "audit_buffered_records") < 23_000)
        flood = [connect(broker.port).send(batch) for _ in range(50)]
        assert quiet.ask("GET", site.url).reply()[0] == 403
        time.sleep(1)
        assert metric(broker, 'requests_total{decision="deny"}') < 24_000 + 3000
        slowly.clear()
        assert all(refusals(client, 120) for client in flood)
