"""The broker's `ca_file`, with an authority as old company ones are: no key usage, and no key ids."""

import os
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from tests.unit.egress.running import Broker, running_broker
from tests.unit.egress.wire import Peer, Sandbox, Site, connect, ok

NO_KEY_IDS = "-addext subjectKeyIdentifier=none -addext authorityKeyIdentifier=none"


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A folder with ca.pem, and a certificate of its for each of two names."""
    folder = tmp_path_factory.mktemp("old")

    def issue(name, options):
        command = f"openssl req -config /dev/null -x509 -newkey rsa:2048 -nodes -subj /CN={name} {NO_KEY_IDS}"
        command += f" -keyout {name}.key -out {name}.pem {options}"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)

    issue("ca", "-addext basicConstraints=CA:TRUE")
    for name in ("localhost", "example.com"):
        issue(name, f"-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:{name}")
    return folder


def server_context(issuer, name="localhost"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if isinstance(issuer, trustme.CA):
        issuer.issue_cert(name).configure_cert(context)
    else:
        context.load_cert_chain(issuer / f"{name}.pem", issuer / f"{name}.key")
    return context


def secured(peer, *certificate):
    return Peer(server_context(*certificate).wrap_socket(peer.socket, server_side=True))


def answer(upstream, client):
    head = upstream.head()
    upstream.send("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
    assert client.reply()[0] == 200
    return head


def refused(client, peer, *certificate):
    with pytest.raises(OSError):
        secured(peer, *certificate)
    status, text = client.reply()
    return status == 502 and "certificate" in text


def test_pythons_own_defaults_refuse_the_old_authority(old, site):
    strict = ssl.create_default_context(cafile=old / "ca.pem")
    with ThreadPoolExecutor() as threads, pytest.raises(ssl.SSLCertVerificationError, match=r"(?i)key"):
        threads.submit(lambda: secured(site.accept(), old))
        strict.wrap_socket(connect(site.port).socket, server_hostname="localhost")


def test_it_is_trusted_beside_the_systems_and_nothing_else_is(old, site, tmp_path):
    system, upstream = trustme.CA(), f"https://{site.authority}"
    system.cert_pem.write_to_path(tmp_path / "system.pem")
    routes = {
        "any": {"upstream": upstream},
        "own": {"upstream": upstream, "ca_file": tmp_path / "system.pem"},
    }
    env = {"SSL_CERT_FILE": str(tmp_path / "system.pem")}
    with running_broker(tmp_path, ca_file=old / "ca.pem", llm=routes, env=env) as broker:
        sandbox = Sandbox(broker, "task", site.authority, llm=list(routes))

        def ask(target):
            return sandbox.ask("GET", target, f"x-api-key: {sandbox.token}\r\n" * (target != upstream))

        for target in (upstream, "/llm/any/models"):
            for issuer in (old, system):
                client = ask(target)
                answer(secured(site.accept(), issuer), client)
            assert refused(ask(target), site.accept(), trustme.CA())
            assert refused(ask(target), site.accept(), old, "example.com")
        assert refused(ask("/llm/own/models"), site.accept(), old)


def test_a_file_without_certificates_stops_the_start(tmp_path):
    (tmp_path / "ca.pem").write_text("nothing")
    with pytest.raises(AssertionError, match=r"ca_file .*ca\.pem"):
        Broker(tmp_path, ca_file=tmp_path / "ca.pem").start()


def test_a_corporate_proxy_may_sign_certificates_again(old, site, tmp_path):
    corporate = Site()
    with running_broker(tmp_path, ca_file=old / "ca.pem", upstream_proxy=corporate.url) as broker:
        client = Sandbox(broker, "task", site.authority).ask("GET", f"https://{site.authority}/a")
        proxy = corporate.accept()
        proxy.head()
        assert answer(secured(proxy.send("HTTP/1.1 200 OK\r\n\r\n"), old), client).startswith("GET /a ")


def test_a_corporate_proxy_may_itself_speak_tls(old, site, tmp_path):
    corporate, body = Site(), os.urandom(4 << 20)
    with running_broker(
        tmp_path, ca_file=old / "ca.pem", upstream_proxy=f"https://{corporate.authority}"
    ) as broker:
        sandbox = Sandbox(broker, "task", site.authority)
        assert refused(sandbox.ask("GET", site.url), corporate.accept(), trustme.CA())
        client = sandbox.ask("GET", site.url)
        assert answer(secured(corporate.accept(), old), client).startswith(f"GET {site.url}/ ")

        client, proxy = sandbox.ask("CONNECT", site.authority), secured(corporate.accept(), old)
        assert proxy.head().startswith(f"CONNECT {site.authority} ")
        with ThreadPoolExecutor() as threads:
            threads.submit(proxy.send, ok("").encode() + body)
            assert client.head().startswith("HTTP/1.1 200 ") and client.read(len(body)) == body
        client.send("up")
        assert proxy.read(2) == b"up"
        broker.revoke(sandbox.id)
        assert client.is_cut() and proxy.is_cut()
