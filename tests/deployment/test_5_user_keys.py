import hashlib
import json

import pytest
from harness.canary import CREDENTIAL
from harness.release import wait_for

pytestmark = [pytest.mark.promise(5), pytest.mark.usefixtures("egress")]


@pytest.fixture(scope="module")
def answer(user_keys, sandbox):
    """From an API that echoes its key."""
    return sandbox.call_api("/open/echo")


def test_each_sandbox_uses_the_key_of_its_own_user(user_keys, sandboxes, canary, mark):
    for sandbox in sandboxes:
        answer = sandbox.call_api(f"/open/{mark}")
        assert answer["status"] == 200, answer["text"]
    own = [[hashlib.sha256(f"Bearer {user_keys[each.user.id]}".encode()).hexdigest()] for each in sandboxes]
    used = [request["credentials"] for request in canary.received(mark)]
    assert used == own, "a request did not carry its own user's key"


def test_a_user_whose_key_is_deleted_gets_nobody_elses(egress, user_keys, sandbox, neighbour, canary, mark):
    egress.ok("DELETE", f"/broker/users/{neighbour.user.id}/credentials/{CREDENTIAL}")
    wait_for("the deletion to count", lambda: neighbour.call_api("/open/a")["status"] == 403, seconds=3)
    assert neighbour.call_api(f"/open/{mark}/without")["status"] == 403
    assert sandbox.call_api(f"/open/{mark}/with")["status"] == 200
    assert [request["target"] for request in canary.received(mark)] == [f"/open/{mark}/with"]


def test_an_echoed_key_of_a_user_is_masked(answer, user_keys):
    assert "you sent Bearer" in answer["text"]
    assert "x-echo" in answer["headers"].lower()
    assert not any(key in json.dumps(answer) for key in user_keys.values()), (
        "the key came back to the sandbox"
    )


def test_no_key_of_the_broker_is_in_the_pod(release, answer, user_keys, sandbox):
    broker = release.containers("egress")[0]
    paths = {"the authority's key": "/keys/authority/tls.key", "the storage key": "/keys/storage-key"}
    # The two are compared by digest, so that neither leaves the broker.
    own = broker.probe("checksums", paths=list(paths.values()))
    digests = {name: own[path] for name, path in paths.items()}
    assert all(broker.probe("copies", digests=digests, roots=["/keys"]).values()), "the search is blind"
    for container in [sandbox, *([sandbox.sidecar] if release.lark_mode == "broker" else [])]:
        found = container.probe("copies", digests=digests, changed_since=sandbox.user.created_at - 60)
        assert not any(found.values()), f"the pod holds a key of the broker's: {found}"


def test_no_key_of_a_user_is_in_the_pod_the_logs_the_audit_or_an_answer(
    release, egress, answer, user_keys, sandbox, audit
):
    found = sandbox.search(user_keys | {"control": sandbox.user.note})
    assert found.pop("control"), "the search is blind"
    texts = {
        "pod spec": json.dumps(sandbox.manifest),
        "audit": json.dumps(audit(sandbox.id, credential=CREDENTIAL)),
        "logs": release.logs(),
        "list of keys": json.dumps(egress.ok("GET", f"/broker/credentials?user={sandbox.user.id}")),
    }
    assert all(sandbox.user.id in text for text in texts.values()), "these are not the user's records"
    leaks = [name for name, text in texts.items() if any(key in text for key in user_keys.values())]
    leaks += [path for paths in found.values() for path in paths]
    assert not leaks, f"a user's key is in {leaks}"
