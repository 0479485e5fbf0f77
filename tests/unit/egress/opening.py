"""A broker that opens TLS, and sandboxes that trust it. Only the broker can resolve the names used."""

import os
import ssl
import subprocess
from contextlib import contextmanager
from uuid import uuid4

import httpx
import trustme

from tests.unit.egress.running import running_broker

NAMES = ("api.example.com", "other.example.com", "code.example.com", "cluster.example.com")
TRUST_VARIABLES = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "NODE_EXTRA_CA_CERTS")


def write_authority(folder, authority=None):
    authority = authority or trustme.CA(path_length=0)
    authority.private_key_pem.write_to_path(folder / "tls.key")
    authority.cert_pem.write_to_path(folder / "tls.crt")
    return {"cert_file": folder / "tls.crt", "key_file": folder / "tls.key"}


def write_server_certificate(folder):
    """upstream-ca.pem, and server.pem for NAMES."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "upstream-ca.pem")
    authority.issue_cert(*NAMES, "127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        folder / "server.pem"
    )
    return folder / "server.pem"


@contextmanager
def opening_broker(folder, **config):
    (folder / "hosts").write_text(f"127.0.0.1 localhost {' '.join(NAMES)}\n")
    config = {"authority": config.get("authority") or write_authority(folder)} | config
    with_hosts = f'mount --bind {folder}/hosts /etc/hosts && exec "$@"'
    with running_broker(folder, ["unshare", "--mount", "sh", "-c", with_hosts, "-"], **config) as broker:
        yield broker
    assert "Traceback" not in broker.stderr.read_text(), broker.stderr.read_text()


class Agent:
    """A task that has learnt the authority as a pod's init step does."""

    def __init__(self, broker, *hosts, **policy):
        self.broker, self.id = broker, uuid4().hex
        self.token = broker.allow(self.id, *hosts, **policy)
        self.proxy = broker.proxy_url(self.id, self.token)
        self.home = broker.folder / self.id
        self.home.mkdir()
        self.trusted = self.home / "ca.pem"
        headers = {"Authorization": f"Bearer {self.token}", "Accept": "application/pem-certificate-chain"}
        arrival = broker.control.post(f"{broker.url}/broker/arrival", headers=headers)
        self.trusted.write_bytes(arrival.content)
        self.context = ssl.create_default_context(cafile=self.trusted)
        self.http = httpx.Client(proxy=self.proxy, verify=self.context, trust_env=False, timeout=30)

    def run(self, *command, ok=True, cwd="", **variables):
        """Both outputs of a real client."""
        environment = dict.fromkeys(TRUST_VARIABLES, str(self.trusted)) | variables
        environment |= {"PATH": os.environ["PATH"], "HOME": str(self.home), "NODE_USE_ENV_PROXY": "1"}
        environment |= dict.fromkeys(("https_proxy", "HTTPS_PROXY", "http_proxy"), self.proxy)
        result = subprocess.run(
            command,
            cwd=self.home / cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=200,
        )
        assert (result.returncode == 0) == ok, result.stdout
        return result.stdout

    def records(self, count=1):
        return self.broker.audit(self.id, count + 1)[1:]
