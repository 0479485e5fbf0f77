import subprocess
from pathlib import Path

import pytest
import trustme

from tests.unit.egress.opening import Agent, opening_broker, write_authority
from tests.unit.egress.running import Broker, eventually

SAME_NAME = {"organization_name": "Example", "organization_unit_name": "Sandgate"}


@pytest.fixture
def credentials(folder, api):
    return {"api": {"hosts": [api.host], "ca_file": folder / "upstream-ca.pem"}}


def issuer_changed(broker, agent):
    return Agent(broker).trusted.read_bytes() != agent.trusted.read_bytes()


def test_real_clients_of_a_running_sandbox_outlive_two_rotations(tmp_path, api, credentials):
    """cert-manager renews under the same name, and a company's authority is often an intermediate."""
    files = write_authority(tmp_path, trustme.CA(**SAME_NAME))
    with opening_broker(tmp_path, credentials=credentials, authority=files) as broker:
        first = Agent(broker, credentials=["api"])
        write_authority(tmp_path, trustme.CA(path_length=0, key_type=trustme.KeyType.RSA, **SAME_NAME))
        eventually(lambda: issuer_changed(broker, first))
        second = Agent(broker, credentials=["api"])
        broker.stop()
        write_authority(tmp_path, trustme.CA().create_child_ca())
        broker.start()
        assert issuer_changed(broker, second)
        for agent in (first, second, Agent(broker, credentials=["api"])):
            assert agent.http.get(api.url).status_code == 200
            assert "sha256" in agent.run("/usr/bin/curl", "-sS", api.url)
            assert "sha256" in agent.run(
                "node", "-e", f"fetch('{api.url}').then(r => r.text()).then(console.log)"
            )
            assert "sha256" in agent.run("gh", "api", api.url, GH_ENTERPRISE_TOKEN="none", GH_TOKEN="none")
            assert "sha256" in agent.run("wget", "-O-", f"--ca-certificate={agent.trusted}", api.url)
        first.run(
            "keytool",
            "-importcert",
            "-noprompt",
            "-file",
            "ca.pem",
            "-keystore",
            "ks",
            "-storepass",
            "changeit",
        )
        broker.allow(first.id, credentials=["api"], client_address="127.0.0.1")
        java = [
            "java",
            "-XX:TieredStopAtLevel=1",
            "-Djavax.net.ssl.trustStore=ks",
            "-Djavax.net.ssl.trustStorePassword=changeit",
        ]
        assert "sha256" in first.run(*java, Path(__file__).with_name("Fetch.java"), str(broker.port), api.url)
        trustme.CA(**SAME_NAME).cert_pem.write_to_path(first.trusted)
        assert "certificate" in first.run("/usr/bin/curl", "-sS", api.url, ok=False)


def test_files_that_go_bad_leave_the_authority_as_it_was(tmp_path, api, credentials):
    with opening_broker(tmp_path, credentials=credentials) as broker:
        trustme.CA().cert_pem.write_to_path(tmp_path / "tls.crt")
        eventually(lambda: "key_file is not the key of cert_file" in broker.stderr.read_text())
        assert Agent(broker, credentials=["api"]).http.get(api.url).status_code == 200


def test_an_unusable_authority_is_named_at_the_start(tmp_path, credentials):
    files = write_authority(tmp_path)
    leaf = trustme.CA().issue_cert("example.com")
    leaf.private_key_and_cert_chain_pem.write_to_path(tmp_path / "leaf.pem")
    for authority, cause in (
        (files, ""),
        (None, "credentials need an authority"),
        (files | {"key_file": tmp_path / "absent"}, "absent: No such file"),
        (files | {"key_file": files["cert_file"]}, "key_file must hold"),
        (dict.fromkeys(files, tmp_path / "leaf.pem"), "isCA: true"),
    ):
        broker = Broker(tmp_path, credentials=credentials, authority=authority)
        result = subprocess.run(
            [*broker.command, broker.config_file, "--check"], capture_output=True, text=True
        )
        assert cause in result.stderr and bool(result.returncode) == bool(cause)
