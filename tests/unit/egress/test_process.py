"""Limits, draining and restarts: each test needs a broker of its own."""

import socket
from contextlib import suppress

from tests.unit.egress.running import eventually, running_broker
from tests.unit.egress.wire import Sandbox, connect, ok


def test_one_task_or_address_at_its_limit_does_not_starve_another(tmp_path, site):
    with running_broker(tmp_path, limits={"connections_per_task": 3}) as broker:
        greedy, other = (Sandbox(broker, name, site.authority) for name in ("greedy", "other"))
        tunnels = [greedy.tunnel(site) for _ in range(3)]
        status, text = greedy.ask("CONNECT", site.authority).reply()
        assert status == 429 and "connections_per_task" in text
        silent = [connect(broker.port, "127.0.0.5") for _ in range(4)]
        assert silent[3].reply()[0] == 429 and silent[2].is_quiet()
        other.tunnel(site)
        for peer in tunnels.pop():
            peer.close()
        eventually(lambda: any(each["status"] == 200 and "open" not in each for each in greedy.records()))
        greedy.tunnel(site)


def test_idle_limits_spare_what_is_busy_and_a_long_tunnel_is_audited_while_open(tmp_path, site):
    with running_broker(tmp_path, limits={"request_seconds": 1, "idle_seconds": 3}) as broker:
        sandbox = Sandbox(broker, "task", site.authority)
        idle, busy = sandbox.tunnel(site), sandbox.tunnel(site)
        unanswered = sandbox.ask("GET", site.url), site.accept()
        departed = sandbox.ask("GET", site.url), site.accept()
        departed[0].socket.shutdown(socket.SHUT_WR)
        trickle = connect(broker.port).send("GET / HTTP/1.1\r\nX-A: ")

        def keep_busy_until_recorded():
            assert busy[0].send("x") and busy[1].read(1)
            with suppress(OSError):
                trickle.send("a")
            return '"open":true' in broker.stdout.read_text() and len(sandbox.records()) >= 4

        eventually(keep_busy_until_recorded)
        assert idle[0].is_cut() and trickle.is_cut() and departed[0].is_cut()
        assert unanswered[0].reply()[0] == 504
        assert sandbox.outcomes().count(("allow", "idle timeout")) == 2
        assert ("allow", "client left") in sandbox.outcomes()


def test_a_drain_finishes_requests_then_ends_tunnels_and_loses_no_record(tmp_path, site):
    with running_broker(tmp_path, drain_seconds=600) as broker:
        sandbox = Sandbox(broker, "task", site.authority)
        tunnel = sandbox.tunnel(site)
        idle = connect(broker.port)
        client, upstream = sandbox.ask("GET", site.url), site.accept()
        upstream.head()
        broker.process.terminate()
        assert idle.is_cut()
        upstream.send(ok())
        assert client.rest().endswith(b"Connection: close\r\n\r\nok")
        assert tunnel[0].send("x") and tunnel[1].read(1)
        assert broker.stop() == 0
        assert tunnel[0].is_cut()
        broker.start()
        assert {("allow", "listed"), ("allow", "shutdown")} == set(sandbox.outcomes(2))
        sandbox.tunnel(site)
