import os
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from sandgate.splice import reset_on_close
from tests.unit.egress.running import eventually
from tests.unit.egress.wire import client_hello, connect, in_records, ok


def test_bytes_pass_both_ways_and_each_side_can_half_close(sandbox, site):
    client, upstream = sandbox.tunnel(site)
    up, down = b"SSH-" + os.urandom(20 << 20), os.urandom(30 << 20)
    upstream.send("banner")
    assert client.read(6) == b"banner"
    with ThreadPoolExecutor() as threads:
        threads.submit(lambda: client.send(up).socket.shutdown(socket.SHUT_WR))
        assert upstream.rest() == up
        threads.submit(lambda: upstream.send(down).close())
        assert client.rest() == down
    record = eventually(lambda: [each for each in sandbox.records() if "open" not in each])[0]
    assert (record["status"], record["bytes_sent"], record["bytes_received"]) == (200, len(up), len(down) + 6)


def test_a_tunnel_can_follow_a_request_and_carry_early_bytes(sandbox, site):
    client = connect(sandbox.broker.port)
    client.send(sandbox.head("GET", site.url) + sandbox.head("CONNECT", site.authority) + "early")
    client.socket.shutdown(socket.SHUT_WR)
    first = site.accept()
    first.head()
    first.send(ok())
    assert site.accept().rest() == b"early"
    assert client.reply() == (200, "ok")
    assert client.head().startswith("HTTP/1.1 200 ")


def test_a_split_hello_that_names_the_host_passes_whole(sandbox, site):
    hello = in_records(client_hello("localhost"), 50)
    client, upstream = sandbox.tunnel(site)
    client.send(hello[:3])
    assert upstream.is_quiet()
    client.send(hello[3:-1])
    assert upstream.is_quiet()
    client.send(hello[-1:])
    assert upstream.read(len(hello)) == hello


@pytest.mark.parametrize(("name", "reason"), [("other.example.com", "sni mismatch"), (None, "sni missing")])
@pytest.mark.parametrize("early", [0, 20, 10_000])
def test_a_hello_for_another_host_never_reaches_the_upstream(sandbox, site, name, reason, early):
    hello = in_records(client_hello(name), 50)
    client = connect(sandbox.broker.port).send(
        sandbox.head("CONNECT", site.authority).encode() + hello[:early]
    )
    upstream = site.accept()
    if hello[early:]:
        client.head()
        client.send(hello[early:])
    assert upstream.is_cut()
    assert sandbox.outcomes() == [("deny", reason)]


def test_an_upstream_reset_reaches_the_client_as_a_reset(sandbox, site):
    client, upstream = sandbox.tunnel(site)
    reset_on_close(upstream.socket)
    upstream.close()
    with pytest.raises(ConnectionResetError):
        client.rest()


def test_a_slow_client_gets_all_that_the_upstream_sent_before_closing(sandbox, site):
    client, upstream = sandbox.tunnel(site)
    client.send("GET")
    upstream.read(3)
    upstream.send(bytes(500_000)).close()
    for _ in range(3):
        assert site.is_untouched()
        client.send("acknowledgement")
    assert len(client.rest()) == 500_000


def test_tunnels_leave_no_descriptor_behind(sandbox, site):
    process = psutil.Process(sandbox.broker.process.pid)
    before = process.num_fds()
    for turn in range(120):
        peers = sandbox.tunnel(site)
        peers[turn % 2].send("x")
        if turn % 3:
            reset_on_close(peers[turn % 2].socket)
        for peer in peers:
            peer.close()
    assert len(sandbox.records(120)) == 120
    eventually(lambda: process.num_fds() < before + 20)


@pytest.mark.parametrize("then_close", [False, True])
def test_urgent_data_neither_stalls_a_tunnel_nor_ends_it_early(sandbox, site, then_close):
    """Telnet and FTP send it. The kernel's splice stops at it for good."""
    client, upstream = sandbox.tunnel(site)
    client.send("first")
    upstream.read(5)
    client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
    client.socket.send(b"before!", socket.MSG_OOB)
    client.send("after")
    if then_close:
        client.socket.shutdown(socket.SHUT_WR)
    upstream.socket.settimeout(5)
    assert upstream.read(11) == b"beforeafter"


def test_a_hello_is_checked_though_the_upstream_spoke_first(sandbox, site):
    client, upstream = sandbox.tunnel(site)
    upstream.send("banner")
    client.read(6)
    client.send(client_hello("other.example.com"))
    assert upstream.is_cut()


def test_bytes_sent_just_as_the_upstream_connects_are_kept_and_checked(sandbox, site):
    """The broker is paused so that it meets both in one round."""
    process = psutil.Process(sandbox.broker.process.pid)
    site.stop_answering()
    early = {name: sandbox.ask("CONNECT", site.authority) for name in ("localhost", "other.example.com")}
    eventually(lambda: sum(each.status == psutil.CONN_SYN_SENT for each in process.net_connections()) == 2)
    process.suspend()
    try:
        hellos = [client_hello(name) for name in early]
        for client, hello in zip(early.values(), hellos, strict=True):
            client.send(hello)
        site.socket.listen(8)
        _queued, *upstreams = (site.accept() for _ in range(3))
    finally:
        process.resume()
    received = [b"" if upstream.is_cut() else upstream.read(len(hellos[0]) - 1) for upstream in upstreams]
    assert sorted(received) == [b"", hellos[0][1:]]
