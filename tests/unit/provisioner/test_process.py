"""The provisioner's parts, joined in this process."""

import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from kubernetes.client import Configuration

from sandgate.provisioner.api import build_api
from sandgate.provisioner.cluster import Cluster
from sandgate.provisioner.errors import ClusterError
from tests.chart.helm import render
from tests.unit.provisioner.gateway import settings_of


async def test_health_fails_when_a_background_job_has_ended():
    running = {"sweep": True}
    app = build_api(
        "key", "broker", None, None, None, None, None, None, None, {"sweep": lambda: running["sweep"]}
    )
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://provisioner") as api:
        assert (await api.get("/health")).status_code == 200
        running["sweep"] = False
        answer = await api.get("/health")
    assert (answer.status_code, answer.json()) == (503, {"detail": "the sweep has ended"})


class EmptyObject(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"{}")


async def test_an_older_clusters_authority_is_accepted_and_a_strangers_is_not(tmp_path):
    def certify(name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.crt", *options]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    def cluster(authority):
        configuration = Configuration(host=url)
        configuration.ssl_ca_cert = str(tmp_path / f"{authority}.crt")
        return Cluster(configuration, settings)

    certify("own")  # with no key usage
    certify("stranger")
    certify("server", "-CA", "own.crt", "-CAkey", "own.key", "-addext", "subjectAltName=IP:127.0.0.1")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")
    settings = settings_of(render())
    with HTTPServer(("127.0.0.1", 0), EmptyObject) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        url = f"https://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with pytest.raises(httpx.ConnectError, match="key usage"):
                httpx.get(
                    url, verify=ssl.create_default_context(cafile=tmp_path / "own.crt"), trust_env=False
                )
            assert await cluster("own").get("pods", "any") == {}
            with pytest.raises(ClusterError, match="CERTIFICATE_VERIFY_FAILED"):
                await cluster("stranger").get("pods", "any")
        finally:
            server.shutdown()
