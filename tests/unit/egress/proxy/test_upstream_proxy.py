"""The test's `site` plays the corporate proxy."""

import pytest

from tests.unit.egress.running import running_broker
from tests.unit.egress.wire import Sandbox, Site, ok, proxy_authorization

LOGIN = proxy_authorization("corp", "p@ss")


@pytest.fixture(scope="module")
def chained(tmp_path_factory):
    corporate = Site()
    settings = {
        "upstream_proxy": f"http://corp:p%40ss@{corporate.authority}",
        "allow_networks": ["127.0.0.1/32"],
    }
    with running_broker(tmp_path_factory.mktemp("chained"), **settings) as broker:
        yield broker, corporate


@pytest.fixture
def corporate(chained):
    return chained[1]


@pytest.fixture
def sandbox(chained, site):
    return Sandbox(chained[0], "task", site.authority, f"127.0.0.2:{site.port}")


def test_a_request_goes_in_absolute_form_with_the_operators_login(sandbox, corporate, site):
    client, proxy = sandbox.ask("GET", f"{site.url}/a"), corporate.accept()
    assert proxy.head() == f"GET {site.url}/a HTTP/1.1\r\nHost: {site.authority}\r\n{LOGIN}\r\n"
    proxy.send(ok())
    assert client.reply() == (200, "ok")
    assert site.is_untouched()


def test_a_tunnel_keeps_what_follows_the_proxys_answer(sandbox, corporate, site):
    client, proxy = sandbox.ask("CONNECT", site.authority), corporate.accept()
    assert proxy.head() == f"CONNECT {site.authority} HTTP/1.1\r\nHost: {site.authority}\r\n{LOGIN}\r\n"
    proxy.send("HTTP/1.0 200 OK\r\n\r\nbanner")
    assert client.until(b"banner") == "HTTP/1.1 200 Connection established\r\n\r\nbanner"
    client.send("reply")
    assert proxy.read(5) == b"reply"


@pytest.mark.parametrize("method", ["GET", "CONNECT"])
def test_the_proxys_refusal_is_not_taken_for_ours(sandbox, corporate, site, method):
    client, proxy = sandbox.ask(method, site.url if method == "GET" else site.authority), corporate.accept()
    proxy.head()
    proxy.send("HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
    status, text = client.reply()
    assert status == 502 and "upstream proxy answered 407" in text


def test_the_address_guard_still_applies(sandbox, corporate, site):
    assert sandbox.ask("CONNECT", f"127.0.0.2:{site.port}").reply()[0] == 403
    assert corporate.is_untouched()


def test_trace_cannot_echo_the_operators_login(sandbox, corporate, site):
    client = sandbox.ask("TRACE", site.url, "Max-Forwards: 0\r\n")
    assert corporate.is_untouched()
    assert client.reply()[0] == 405
