"""Real clients, with the init step's files and the provisioner's variables, against servers on loopback."""

import os
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from sandgate.podinit import trust
from sandgate.podinit.cli import prepare_clients
from sandgate.podinit.endpoint import InitError
from sandgate.provisioner import certificates
from sandgate.provisioner.trust import trust_variables

PYTHON = f"{sys.executable} -c"
CLIENTS = {
    "openssl": "openssl s_client -verify_return_error -connect $HOST </dev/null",
    "curl": "curl -sS $URL",
    "git": "git ls-remote $URL",
    "Debian's git": "/usr/bin/git ls-remote $URL",
    "ssl": f"{PYTHON} \"import urllib.request; urllib.request.urlopen('$URL')\"",
    "requests": f"{PYTHON} \"import requests; requests.get('$URL')\"",
    "httpx": f"{PYTHON} \"import httpx; httpx.get('$URL')\"",
    "pip": f"{sys.executable} -m pip download --retries 0 --disable-pip-version-check --index-url $URL a",
    "uv": f"UV_HTTP_RETRIES=0 uv pip install --python {sys.executable} --target a --index-url $URL a",
    "node": "node -e \"fetch('$URL')\"",
    "go": "kubectl --server $URL --token a get --raw /",
    "java": f"java {Path(__file__).with_name('clients') / 'Fetch.java'} $URL",
    "aws": "AWS_MAX_ATTEMPTS=1 aws s3 ls --no-sign-request --endpoint-url $URL",
}


class Site(ThreadingHTTPServer):
    """Counts requests, which only a client that trusts it gets to send."""

    def __init__(self, authority):
        super().__init__(("127.0.0.1", 0), Counting)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.requests = 0


class Counting(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_error(404)


@pytest.fixture(scope="module")
def authorities():
    made = certificates.authority()
    broker = trustme.CA.from_pem(made["tls.crt"].encode(), made["tls.key"].encode())
    others = ("operator", "public", "image", "stranger")
    return {"broker": broker} | {name: trustme.CA(organization_name=name) for name in others}


@pytest.fixture(scope="module")
def folder(authorities, tmp_path_factory):
    """The public authorities are the system's, and one that stands in for them."""
    given, written = tmp_path_factory.mktemp("given"), tmp_path_factory.mktemp("written")
    (given / "public").write_bytes(
        trust.public_bundle().read_bytes() + authorities["public"].cert_pem.bytes()
    )
    authorities["operator"].cert_pem.write_to_path(given / "operator")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(given / "public"))
        prepare_clients(written, authorities["broker"].cert_pem.bytes(), given / "operator")
    return written


@pytest.fixture(scope="module")
def sites(authorities):
    with ExitStack() as stack:
        running = {name: stack.enter_context(Site(authority)) for name, authority in authorities.items()}
        for site in running.values():
            threading.Thread(target=site.serve_forever, args=[0.05], daemon=True).start()
            stack.callback(site.shutdown)
        yield running


def trusts(client, site, folder, home, **more):
    host, before = f"127.0.0.1:{site.server_port}", site.requests
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "HOST": host, "URL": f"https://{host}/"}
    environment |= {"AWS_EC2_METADATA_DISABLED": "true"} | trust_variables(str(folder)) | more
    done = subprocess.run(CLIENTS[client], shell=True, env=environment, cwd=home, capture_output=True)
    return done.returncode == 0 if client == "openssl" else site.requests > before


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_trusts_the_broker_the_operator_and_the_public_and_no_stranger(
    client, sites, folder, tmp_path
):
    expected = {"broker": True, "operator": True, "public": True, "stranger": False}
    if client == "node":  # it has the public ones built in, which lack the stand-in
        del expected["public"]
    assert {name: trusts(client, sites[name], folder, tmp_path) for name in expected} == expected


@pytest.mark.parametrize("client", ["openssl", "ssl", "go"])
def test_the_images_own_folder_of_authorities_still_counts(client, authorities, sites, folder, tmp_path):
    authorities["image"].cert_pem.write_to_path(tmp_path / "own.pem")
    subprocess.run(["openssl", "rehash", tmp_path], check=True)
    assert trusts(client, sites["image"], folder, tmp_path, SSL_CERT_DIR=str(tmp_path))


def test_keytool_finds_the_store_intact_with_every_certificate_of_the_bundle(folder):
    command = ["keytool", "-list", "-rfc", "-keystore", folder / "ca-bundle.jks", "-storepass"]
    listed, bundled = subprocess.check_output([*command, "changeit"]), (folder / "ca-bundle.pem").read_bytes()
    assert len(trust.certificates(listed, "")) > 100
    assert trust.certificates(listed, "").keys() == trust.certificates(bundled, "").keys()
    assert subprocess.run([*command, "another"], capture_output=True).returncode


def test_only_certificates_are_taken_from_the_operators_file(authorities):
    authority = authorities["operator"]
    pem = authority.cert_pem.bytes()
    text = b"# roots\n" + authority.private_key_pem.bytes() + pem.replace(b"\n", b"\r\n") + pem.rstrip()
    assert trust.certificates(text, "") == {
        x509.load_pem_x509_certificate(pem).public_bytes(Encoding.DER): pem
    }


@pytest.mark.parametrize(
    "damage", [lambda lines: [], lambda lines: lines[:3] + lines[4:], lambda lines: [lines[0], b"!"]]
)
def test_a_damaged_file_is_named(authorities, damage):
    lines = authorities["operator"].cert_pem.bytes().splitlines()
    with pytest.raises(InitError, match="the source holds"):
        trust.certificates(b"\n".join(damage(lines)), "the source")
