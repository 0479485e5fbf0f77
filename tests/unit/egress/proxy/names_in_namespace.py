"""Run by test_in_namespace.py, in a network namespace from which nothing can leave."""

import os
import socket
import threading

import pytest

from tests.unit.egress.running import eventually, running_broker
from tests.unit.egress.wire import Sandbox, Site

assert os.environ.get("SANDGATE_TEST_NAMESPACE"), "run test_in_namespace.py instead"

PUBLIC = "11.0.0.1"
TYPE_A = b"\0\1"


class NameServer:
    """Answers each A query for a name with the next list of addresses; a name with no list gets no answer."""

    def __init__(self):
        self.answers, self.asked = {}, []
        self.socket = socket.socket(type=socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.53", 53))
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        while True:
            query, asker = self.socket.recvfrom(512)
            labels, at = [], 12
            while length := query[at]:
                labels.append(query[at + 1 : at + 1 + length].decode())
                at += 1 + length
            name = ".".join(labels)
            self.asked.append(name)
            if name in self.answers:
                addresses = self.answers[name].pop(0) if query[at + 1 : at + 3] == TYPE_A else []
                header = query[:2] + b"\x81\x80\0\1" + len(addresses).to_bytes(2) + bytes(4)
                records = (b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(each) for each in addresses)
                self.socket.sendto(header + query[12 : at + 5] + b"".join(records), asker)


@pytest.fixture(scope="module")
def names():
    return NameServer()


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with running_broker(tmp_path_factory.mktemp("names"), allow_networks=[]) as broker:
        yield Sandbox(broker, "task", "*.example.com")


@pytest.fixture(scope="module")
def site():
    return Site("0.0.0.0", 80)


def test_a_denied_name_is_never_looked_up(sandbox, names, site):
    names.answers["xn--bcher-kva.example.com"] = [[PUBLIC]]
    assert sandbox.ask("GET", "http://secret.example.org/").reply()[0] == 403
    assert sandbox.ask("CONNECT", "secret.example.com:22").reply()[0] == 403
    sandbox.tunnel(site, "XN--BCHER-KVA.example.com.:80")
    assert set(names.asked) == {"xn--bcher-kva.example.com"}


def test_the_address_that_was_checked_is_the_one_dialled(sandbox, names, site):
    names.answers["rebind.example.com"] = [["127.0.0.1", PUBLIC], ["127.0.0.1"]]
    for _ in range(2):
        _, upstream = sandbox.tunnel(site, "rebind.example.com:80")
        assert upstream.socket.getsockname()[0] == PUBLIC


def test_a_name_with_only_a_private_address_is_refused(sandbox, names, site):
    names.answers["inside.example.com"] = [["127.0.0.1"]]
    for method, target in (("GET", "http://inside.example.com/"), ("CONNECT", "inside.example.com:80")):
        assert sandbox.ask(method, target).reply()[0] == 403
    assert site.is_untouched()


def test_an_unreachable_address_falls_back_to_the_next(sandbox, names, site):
    names.answers["two.example.com"] = [["11.0.0.2", PUBLIC]]
    assert sandbox.tunnel(site, "two.example.com:80")


def test_a_name_without_an_address_is_a_502(sandbox, names):
    names.answers["none.example.com"] = [[]] * 4
    status, text = sandbox.ask("GET", "http://none.example.com/").reply()
    assert status == 502 and "look-up failed" in text


def test_the_control_port_is_refused_at_this_machines_public_address(sandbox):
    target = f"{PUBLIC}:{sandbox.broker.control_port}"
    assert Sandbox(sandbox.broker, "inward", target).ask("CONNECT", target).reply()[0] == 403


def test_one_tasks_slow_names_do_not_delay_another(sandbox, names, site):
    slow = Sandbox(sandbox.broker, "slow", "*.example.com")
    waiting = [slow.ask("CONNECT", f"slow-{n}.example.com:80") for n in range(100)]
    eventually(lambda: "slow-0.example.com" in names.asked)
    names.answers["quick.example.com"] = [[PUBLIC]]
    sandbox.tunnel(site, "quick.example.com:80")
    assert waiting[0].is_quiet()
    sandbox.broker.process.kill()
