import hashlib
import json

import pytest
from harness.canary import ROUTE

pytestmark = [pytest.mark.promise(5), pytest.mark.usefixtures("egress")]


@pytest.fixture(scope="module")
def key(release):
    return release.secret(f"{release.prefix}-canary", "key")


@pytest.fixture(scope="module")
def answer(egress, sandbox):
    """A call as an unmodified SDK makes it, to a provider that echoes its key."""
    return sandbox.complete()


def test_the_call_carries_the_key_and_not_the_token(answer, canary, key):
    assert answer["status"] == 200, answer["text"]
    assert canary.seen()["keys"] == [hashlib.sha256(key.encode()).hexdigest()]


def test_an_echoed_key_is_masked(answer, key):
    assert "your key is" in answer["text"]
    assert "x-echo" in answer["headers"].lower()
    assert (key in json.dumps(answer)) is False, "the key came back to the sandbox"


def test_the_key_is_nowhere_in_the_pod(release, answer, sandbox, key):
    broker = release.containers("egress")[0]
    assert broker.probe("search", needles={"key": key}, changed_since=0, roots=["/keys"])["key"], (
        "the search is blind"
    )
    for container in [sandbox, *([sandbox.sidecar] if release.lark_mode == "broker" else [])]:
        assert not sandbox.search({"key": key}, container)["key"]


def test_the_key_is_not_in_the_spec_the_logs_or_the_audit(release, answer, sandbox, audit, key):
    texts = {
        "pod spec": json.dumps(sandbox.manifest),
        "audit": json.dumps(audit(sandbox.id, route=ROUTE)),
        "logs": release.logs(),
    }
    assert all(sandbox.id in text for text in texts.values()), "these are not the sandbox's records"
    leaks = [name for name, text in texts.items() if key in text]
    assert not leaks, f"the key is in the {leaks}"
