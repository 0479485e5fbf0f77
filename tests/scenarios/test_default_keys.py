"""A deployment that changes the site's keys takes effect whole, or not at all."""

import shutil

import pytest
from harness.release import Api, wait_for
from local import site


def site_keys(release):
    secrets = release.get("secrets", "--selector=sandgate.dev/site-keys-of")["items"]
    return {secret["metadata"]["name"]: secret["data"] for secret in secrets}


@pytest.fixture
def interrupting(tmp_path):
    """Programs that press Ctrl-C when the play reaches Helm's upgrade."""
    first_steps = {
        "ansible-playbook": "export PLAY=$$",
        "helm": '[ "$1" != upgrade ] || { kill -INT "$PLAY"; sleep 5; exit 1; }',
    }
    for name, step in first_steps.items():
        (tmp_path / name).write_text(f'#!/bin/sh\n{step}\nexec {shutil.which(name)} "$@"\n')
        (tmp_path / name).chmod(0o755)
    return tmp_path


def test_a_failed_upgrade_puts_the_keys_back(operator, release):
    before = site_keys(release)
    done = operator.deploy(
        "-vvv",
        "--diff",
        check=False,
        sandgate_route_keys={"chat": "never-in-use"},
        sandgate_images=dict.fromkeys(("broker", "services"), f"{site()['sandgate_registry']}/any:absent"),
        sandgate_timeout=5,
    )
    assert done.returncode
    assert "replace Secret sandgate-site-routes" in done.stdout
    assert site_keys(release) == before
    assert "never-in-use" not in done.stdout
    assert before["sandgate-site-routes"]["chat"] not in done.stdout


def test_the_next_run_completes_an_interrupted_change(operator, release, provisioner, egress, interrupting):
    def statuses(key):
        calls = ((provisioner, "/api/sandboxes"), (egress, "/broker/tasks"))
        return [Api(service.url, key).call("GET", path)[0] for service, path in calls]

    old, new, before = release.api_key, "the-next-api-key-of-this-site", site_keys(release)
    assert operator.deploy(check=False, path=interrupting, sandgate_api_key=new).returncode
    assert release.secret("sandgate-site-api-key", "api-key") == new
    assert statuses(old) == [200, 200]
    try:
        operator.deploy(sandgate_api_key=new)
        wait_for("the new key", lambda: statuses(new) + statuses(old) == [200, 200, 401, 401], seconds=20)
    finally:
        operator.deploy()
    assert site_keys(release) == before
