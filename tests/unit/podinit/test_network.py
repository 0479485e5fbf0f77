import socket
import struct
import threading
from contextlib import suppress

import pytest
import trustme

from tests.unit.podinit.namespaces import NO_CAPABILITIES, V4, V6, StandinBroker, init_pod

both_families = pytest.mark.parametrize("family", [V4, V6], ids=["ipv4", "ipv6"])


def lock(pod, cluster, family=V4):
    broker = StandinBroker(cluster, family.broker)
    result = init_pod(pod, "nftables", family)
    assert (result.returncode, result.stderr) == (0, "")
    return broker


def refusal(result):
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line


def assert_silent(listener):
    listener.settimeout(0.2)
    with pytest.raises(TimeoutError):
        listener.accept() if listener.type == socket.SOCK_STREAM else listener.recv(100)


def test_nft_reads_back_the_rules_and_a_second_run_leaves_one_copy(pod, cluster):
    lock(pod, cluster)
    assert init_pod(pod, "nftables").returncode == 0
    assert [line.strip() for line in pod.nft("list", "ruleset").splitlines()] == [
        "table inet sandgate {",
        "chain output {",
        "type filter hook output priority filter; policy drop;",
        'oif "lo" accept',
        "ip daddr 192.0.2.1 tcp dport 8080 accept",
        "ct direction reply accept",
        "icmpv6 type nd-router-solicit accept",
        "icmpv6 type nd-neighbor-solicit accept",
        "icmpv6 type nd-neighbor-advert accept",
        "meta l4proto tcp reject with tcp reset",
        "reject with icmpx admin-prohibited",
        "}",
        "}",
    ]


@both_families
def test_the_broker_is_reached_and_told_of_the_arrival(pod, cluster, family):
    (request,) = lock(pod, cluster, family).requests
    assert request.startswith(b"POST /broker/arrival HTTP/1.1\r\n")
    assert b"\r\nAuthorization: Bearer sg-token\r\n" in request


@both_families
@pytest.mark.parametrize(("target", "port"), [("canary", 8080), ("broker", 8081)])
def test_other_tcp_is_reset(pod, cluster, family, target, port):
    host = getattr(family, target)
    listener = cluster.listen(host, port)
    pod.connect(host, port)
    listener.accept()[0].close()
    lock(pod, cluster)
    with pytest.raises(ConnectionRefusedError):
        pod.connect(host, port)
    assert_silent(listener)


def test_a_connection_from_before_the_lock_carries_nothing_more(pod, cluster):
    listener = cluster.listen(V4.canary, 9000)
    connection = pod.connect(V4.canary, 9000)
    with listener.accept()[0] as accepted:
        connection.sendall(b"before")
        assert accepted.recv(100) == b"before"
        lock(pod, cluster)
        connection.sendall(b"after")
        accepted.settimeout(0.3)
        with pytest.raises(TimeoutError):
            accepted.recv(100)


@both_families
@pytest.mark.parametrize(("target", "port"), [("canary", 53), ("broker", 8080)])
def test_udp_is_rejected(pod, cluster, family, target, port):
    host = getattr(family, target)
    listener = cluster.listen(host, port, socket.SOCK_DGRAM)
    sender = pod.open_socket(host, socket.SOCK_DGRAM)
    sender.sendto(b"before", (host, port))
    assert listener.recv(100) == b"before"
    lock(pod, cluster, family)
    with pytest.raises(PermissionError):
        sender.sendto(b"after", (host, port))
    assert_silent(listener)


@both_families
def test_ping_is_rejected(pod, cluster, family):
    protocol, echo = (socket.IPPROTO_ICMP, 8) if family is V4 else (socket.IPPROTO_ICMPV6, 128)
    pod.run("tee", "/proc/sys/net/ipv4/ping_group_range", input="0 0")
    ping = pod.open_socket(family.canary, socket.SOCK_DGRAM, protocol)
    packet = struct.pack("!B7x", echo) + b"payload"

    def canary_sees_ping():
        capture = cluster.open_socket(family.canary, socket.SOCK_RAW, protocol)
        with suppress(PermissionError):  # only IPv4 reports it
            ping.sendto(packet, (family.canary, 0))
        capture.settimeout(1)
        with suppress(TimeoutError):
            return any(capture.recv(200).endswith(b"payload") for _ in range(100))
        return False

    cluster.listen(family.canary, 80)
    pod.connect(family.canary, 80)  # a new link takes a moment to find its neighbour
    assert canary_sees_ping()
    lock(pod, cluster)
    assert not canary_sees_ping()


@both_families
@pytest.mark.parametrize("inbound", [True, False], ids=["inbound", "loopback"])
def test_replies_and_loopback_pass(pod, cluster, family, inbound):
    lock(pod, cluster)
    host, caller = (family.pod, cluster) if inbound else (family.loopback, pod)
    listener = pod.listen(host, 8080)
    connection = caller.connect(host, 8080)
    with listener.accept()[0] as accepted:
        accepted.sendall(b"reply")
    assert connection.recv(100) == b"reply"


def test_without_net_admin_the_pod_does_not_start(pod, cluster):
    broker = StandinBroker(cluster, V4.broker)
    assert "NET_ADMIN" in refusal(init_pod(pod, "nftables", prefix=NO_CAPABILITIES))
    assert (pod.nft("list", "ruleset"), broker.requests) == ("", [])


@pytest.mark.parametrize("has_authority", [True, False])
def test_the_arrival_brings_the_authority(pod, cluster, tmp_path, has_authority):
    authority = trustme.CA().cert_pem.bytes() if has_authority else b""
    broker = StandinBroker(cluster, V4.broker, [200 if has_authority else 204], authority)
    result = init_pod(pod, "nftables", options=["--clients", tmp_path], SANDGATE_FILES='{"npmrc": "a=b"}')
    assert (result.returncode, result.stderr) == (0, "")
    assert b"\r\nAccept: application/pem-certificate-chain\r\n" in broker.requests[0]
    assert (tmp_path / "ca-added.pem").read_bytes() == authority
    assert (tmp_path / "npmrc").read_text() == "a=b"
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o644}


def test_half_an_authority_stops_the_pod(pod, cluster, tmp_path):
    StandinBroker(cluster, V4.broker, [200], trustme.CA().cert_pem.bytes()[:300])
    assert "answered" in refusal(init_pod(pod, "nftables", wait=0.2, options=["--clients", tmp_path]))


def test_the_arrival_is_retried(pod, cluster):
    broker = StandinBroker(cluster, V4.broker, [503, 401, 204])
    assert init_pod(pod, "nftables").returncode == 0
    assert len(broker.requests) == 3


@pytest.mark.parametrize(
    ("status", "cause"),
    [(None, "cannot be reached"), (None, "socketLB.hostNamespaceOnly"), (401, "task token"), (200, "200")],
)
def test_a_failed_arrival_stops_the_pod(pod, cluster, status, cause):
    if status:
        StandinBroker(cluster, V4.broker, [status])
    line = refusal(init_pod(pod, "nftables", wait=0.2))
    assert cause in line
    assert "sg-token" not in line


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("SANDGATE_EGRESS_ADDRESS", ""),
        ("SANDGATE_EGRESS_ADDRESS", "egress:8080"),
        ("SANDGATE_EGRESS_ADDRESS", "2001:db8::1:8080"),
        ("SANDGATE_EGRESS_ADDRESS", "192.0.2.1:70000"),
        ("SANDGATE_TASK_TOKEN", ""),
        ("SANDGATE_TASK_TOKEN", "a\r\nX: y"),
    ],
)
def test_a_bad_setting_is_named(pod, variable, value):
    assert variable in refusal(init_pod(pod, "nftables", **{variable: value}))


def enforce(cluster, verdict):
    """Stands in for a network plugin."""
    cluster.nft(f"table inet plugin {{ chain input {{ type filter hook input priority 0; {verdict}; }}; }}")


@both_families
@pytest.mark.parametrize("verdict", ["drop", "reject"])
def test_an_enforced_network_policy_is_accepted(pod, cluster, family, verdict):
    broker = StandinBroker(cluster, family.broker)
    cluster.listen(family.broker, 8082)
    enforce(cluster, f"tcp dport 8082 {verdict}")
    assert init_pod(pod, "network-policy", family).returncode == 0
    assert len(broker.requests) == 1


def test_a_network_policy_that_applies_late_is_accepted(pod, cluster):
    StandinBroker(cluster, V4.broker)
    canary = cluster.listen(V4.broker, 8082)

    def enforce_after_first_probe():
        canary.accept()[0].close()
        enforce(cluster, "tcp dport 8082 drop")

    threading.Thread(target=enforce_after_first_probe).start()
    assert init_pod(pod, "network-policy").returncode == 0


def test_without_enforcement_the_pod_does_not_start(pod, cluster):
    broker = StandinBroker(cluster, V4.broker)
    cluster.listen(V4.broker, 8082)
    assert "NetworkPolicy is not enforced" in refusal(init_pod(pod, "network-policy", wait=1.5))
    assert broker.requests == []


def test_silence_everywhere_proves_nothing(pod):
    assert "does not answer" in refusal(init_pod(pod, "network-policy", wait=0.2))


def test_a_canary_elsewhere_proves_nothing(pod, cluster):
    StandinBroker(cluster, V4.broker)
    result = init_pod(pod, "network-policy", SANDGATE_CANARY_ADDRESS=f"{V4.canary}:8082")
    assert "broker's address" in refusal(result)
