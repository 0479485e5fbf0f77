"""Unmodified programs, with the chart's variables, against a site that is first denied and then allowed.

Run by test_in_namespace.py: the chart exempts localhost from the proxy, so the site needs another name.
"""

import io
import json
import os
import re
import ssl
import subprocess
import sys
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trustme

from tests.chart.helm import containers, render, variables
from tests.unit.egress.wire import Sandbox

assert os.environ.get("SANDGATE_TEST_NAMESPACE"), "run test_in_namespace.py instead"

CLIENTS = Path(__file__).with_name("clients")
SITE = "site.example.com"
GREETING = "hello through the broker"


def publish(root, url):
    (root / "greeting").write_text(GREETING)
    (root / "simple/demo").mkdir(parents=True)
    with zipfile.ZipFile(root / "simple/demo/demo-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting", GREETING)
        wheel.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n")
        wheel.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("demo-1.dist-info/RECORD", "")
    manifest = {"name": "demo", "version": "1.0.0"}
    with tarfile.open(root / "demo.tgz", "w:gz") as package:
        package.add(root / "greeting", "package/greeting")
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(json.dumps(manifest))
        package.addfile(entry, io.BytesIO(json.dumps(manifest).encode()))
    versions = {"1.0.0": manifest | {"dist": {"tarball": f"{url}/demo.tgz"}}}
    (root / "demo").write_text(
        json.dumps({"name": "demo", "dist-tags": {"latest": "1.0.0"}, "versions": versions})
    )
    git = ["git", "-C", root, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in ("init -q", "add greeting", "commit -qm greeting", "update-server-info"):
        subprocess.run([*git, *step.split()], check=True, env={"PATH": os.environ["PATH"]})


@pytest.fixture(scope="module")
def ca_file(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("ca"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert(SITE).private_key_and_cert_chain_pem.write_to_path(folder / "site.pem")
    return folder / "ca.pem"


@pytest.fixture(scope="module", params=["http", "https"])
def url(request, tmp_path_factory, ca_file):
    root = tmp_path_factory.mktemp("site")
    with ThreadingHTTPServer((SITE, 0), partial(SimpleHTTPRequestHandler, directory=root)) as server:
        if request.param == "https":
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(ca_file.with_name("site.pem"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        url = f"{request.param}://{SITE}:{server.server_port}"
        publish(root, url)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield url
        server.shutdown()


@pytest.fixture(scope="module")
def template_variables():
    return variables(containers(render().pod_template["template"]["spec"])["sandbox"])


def pod_environment(template_variables, sandbox):
    """The template's variables, expanded as the kubelet does with those that the provisioner adds."""
    added = {
        "SANDGATE_TASK_ID": sandbox.id,
        "SANDGATE_TASK_TOKEN": sandbox.token,
        "SANDGATE_POD_NAME": "pod",
        "SANDGATE_POD_ADDRESS": "192.0.2.2",
        "SANDGATE_EGRESS_HOST": "127.0.0.1",
        "SANDGATE_EGRESS_ADDRESS": f"127.0.0.1:{sandbox.broker.port}",
    }
    return {
        name: re.sub(r"\$\((\w+)\)", lambda match: added[match[1]], value)
        for name, value in template_variables.items()
        if name not in added
    }


def command_and_result(program, url):
    pip = "-m pip install --disable-pip-version-check --no-cache-dir --retries=0 --no-input --target=. demo"
    pip += f" --trusted-host={SITE}" if url.startswith("http:") else ""
    npm = "install --no-audit --no-fund --no-update-notifier --fetch-retries=0 --prefix=. demo"
    return {
        "curl": (["curl", "-fsSO", f"{url}/greeting"], "greeting"),
        "wget": (["wget", "--tries=1", f"{url}/greeting"], "greeting"),
        "git": (["git", "clone", f"{url}/.git", "clone"], "clone/greeting"),
        "pip": ([sys.executable, *pip.split(), f"--index-url={url}/simple"], "greeting"),
        "npm": (["npm", *npm.split(), f"--registry={url}"], "node_modules/demo/greeting"),
        "requests": ([sys.executable, CLIENTS / "download.py", f"{url}/greeting"], "greeting"),
        "fetch": (["node", CLIENTS / "download.mjs", f"{url}/greeting"], "greeting"),
    }[program]


@pytest.mark.parametrize("program", ["curl", "wget", "git", "pip", "npm", "requests", "fetch"])
def test_a_program_works_while_its_host_is_allowed(
    broker, template_variables, url, ca_file, tmp_path, program
):
    command, result = command_and_result(program, url)
    sandbox = Sandbox(broker, f"{program}-{url.partition(':')[0]}")
    (tmp_path / ".wgetrc").write_text(f"ca_certificate = {ca_file}\n")
    trust = ("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "REQUESTS_CA_BUNDLE")
    environment = (
        {"PATH": os.environ["PATH"], "HOME": tmp_path, "PIP_CONFIG_FILE": os.devnull}
        | dict.fromkeys(trust, ca_file)
        | pod_environment(template_variables, sandbox)
    )
    run = partial(
        subprocess.run, command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=90
    )

    assert run().returncode != 0
    assert set(sandbox.outcomes()) == {("deny", "not listed")}
    broker.allow(sandbox.id, url.partition("//")[2])
    ran = run()
    assert ran.returncode == 0, ran.stderr
    assert (tmp_path / result).read_text() == GREETING
