import secrets

import pytest

from harness.canary import CREDENTIAL, canary_pod, canary_users
from harness.release import Release, wait_for
from harness.sandbox import canary_sandboxes


def pytest_addoption(parser):
    group = parser.getgroup("sandgate")
    group.addoption("--kubeconfig", default="")
    for name in ("--context", "--namespace", "--release"):
        group.addoption(name, default="")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: bool(item.get_closest_marker("last")))


@pytest.fixture(scope="session")
def release(pytestconfig):
    kubeconfig, *names = map(pytestconfig.getoption, ("kubeconfig", "context", "namespace", "release"))
    assert all(names), "name the context, the namespace and the release: none is assumed"
    return Release(kubeconfig, *names)


@pytest.fixture(scope="session")
def provisioner(release):
    with release.api("provisioner", 8002) as api:
        yield api


@pytest.fixture(scope="session")
def egress(release):
    if release.lock == "none":
        pytest.skip("egress.enabled is false")
    with release.api("egress", 8081) as api:
        yield api


@pytest.fixture(scope="session")
def broker_mode(release):
    if release.lark_mode != "broker":
        pytest.skip(f"lark.mode is {release.lark_mode}")


@pytest.fixture(scope="session")
def connector(release):
    if not any(each["name"] == "connector" for each in release.template["spec"]["containers"]):
        pytest.skip("sandboxes have no connector")


@pytest.fixture(scope="session")
def canary(release):
    with canary_pod(release) as pod:
        yield pod


@pytest.fixture(scope="session")
def users(release, canary):
    with canary_users(release, canary, 2) as made:
        yield made


@pytest.fixture(scope="session")
def sandboxes(release, provisioner, users):
    with canary_sandboxes(release, provisioner, users) as made:
        yield made


@pytest.fixture(scope="session")
def sandbox(sandboxes):
    return sandboxes[0]


@pytest.fixture(scope="session")
def neighbour(sandboxes):
    return sandboxes[1]


@pytest.fixture(scope="session")
def user_keys(egress, users):
    """Each canary user's key for the canary credential, by user id."""
    keys = {user.id: secrets.token_hex(16) for user in users}
    try:
        for user, key in keys.items():
            egress.ok("PUT", f"/broker/users/{user}/credentials/{CREDENTIAL}", {"value": key})
        yield keys
    finally:
        for user in keys:
            egress.call("DELETE", f"/broker/users/{user}/credentials/{CREDENTIAL}")


@pytest.fixture
def mark():
    """Tells one check's requests from the others' at the canary."""
    return secrets.token_hex(8)


@pytest.fixture(scope="session")
def default_sandbox(release, provisioner, users):
    """As the Gateway makes it: with no policy in the request."""
    with canary_sandboxes(release, provisioner, users[:1], default_policy=True) as (made,):
        yield made


@pytest.fixture(scope="session")
def trusted(release):
    """A pod that the NetworkPolicies admit to sandboxes and to the control API: the control for a refusal."""
    return release.containers("provisioner")[0]


@pytest.fixture(scope="session")
def audit(egress):
    def find(task, **fields):
        def matching():
            records = egress.ok("GET", f"/broker/tasks/{task}/audit?limit=10000")["records"]
            return [record for record in records if fields.items() <= record.items()]

        return wait_for(f"an audit record of {task} with {fields}", matching, seconds=10)

    return find
