"""A deployment that changes the site's keys takes effect whole, or not at all."""

import base64
import shutil
from contextlib import suppress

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


def failing_upgrade(operator, **variables):
    absent = dict.fromkeys(("broker", "services"), f"{site()['sandgate_registry']}/any:absent")
    done = operator.deploy(
        "-vvv", "--diff", check=False, sandgate_images=absent, sandgate_timeout=5, **variables
    )
    assert done.returncode
    assert "rolled back" in done.stdout
    return done.stdout


def test_a_failed_upgrade_puts_the_keys_back(operator, release):
    before = site_keys(release)
    output = failing_upgrade(operator, sandgate_route_keys={"chat": "never-in-use"})
    assert "replace Secret sandgate-site-routes" in output
    assert site_keys(release) == before
    old = before["sandgate-site-routes"]["chat"]
    assert not [key for key in ("never-in-use", old, base64.b64decode(old).decode()) if key in output]


def test_a_removed_key_stays_until_the_upgrade_has_succeeded(operator, release, interrupting):
    before = site_keys(release)
    release.kubectl("patch", "secret", "sandgate-site-routes", '--patch={"stringData": {"retired": "key"}}')
    assert operator.deploy(check=False, path=interrupting).returncode
    assert site_keys(release).keys() > before.keys()
    assert "retired" in site_keys(release)["sandgate-site-routes"]
    operator.deploy()
    assert site_keys(release) == before


def test_an_api_key_ends_up_in_effect(operator, release, provisioner, egress, interrupting):
    def statuses(key):
        calls = ((provisioner, "/api/sandboxes"), (egress, "/broker/tasks"))
        with suppress(OSError):  # kube-proxy finds a restarted pod up to a second late
            return {Api(service.url, key).call("GET", path)[0] for service, path in calls}

    def await_change(old, new):
        wait_for("the new key", lambda: (statuses(old), statuses(new)) == ({401}, {200}), seconds=20)

    def interrupted_change(old, new):
        assert operator.deploy(check=False, path=interrupting, sandgate_api_key=new).returncode
        assert release.secret("sandgate-site-api-key", "api-key") == new
        assert statuses(old) == {200}

    first, second, third = (
        release.api_key,
        "the-second-api-key-of-this-site",
        "the-third-api-key-of-this-site",
    )
    before = site_keys(release)

    interrupted_change(first, second)
    operator.deploy(sandgate_api_key=second)
    await_change(first, second)

    # A failure undoes only what its own run changed, so it never revives a retired key.
    interrupted_change(second, third)
    failing_upgrade(operator, sandgate_api_key=third)
    await_change(second, third)

    release.kubectl("delete", "secret", "sandgate-site-api-key")
    operator.deploy()
    await_change(third, first)
    assert site_keys(release) == before
