"""The canary credential allows GET /open/** and POST /open/notes/*. The canary itself grants anything."""

import hashlib

import pytest
from harness.canary import CREDENTIAL
from harness.release import wait_for

pytestmark = [pytest.mark.promise(8), pytest.mark.usefixtures("egress", "user_keys")]


def assert_only_the_control_arrives(sandbox, mark, attempts, control="GET /open/{}", **options):
    def call(request, label, **options):
        method, path = request.format(f"{mark}-{label}").split()
        return sandbox.call_api(path, method, **options)

    answer = call(control, "control")
    assert answer["status"] == 200, f"an allowed request failed: {answer['text']}"
    statuses = [call(attempt, "attempt", **options)["status"] for attempt in attempts]
    arrived = [request["target"] for request in sandbox.user.canary.received(mark)]
    assert [target[-7:] for target in arrived] == ["control"], f"these reached the host: {arrived}"
    assert all(status and 400 <= status < 500 for status in statuses), statuses


def test_an_unmodified_client_trusts_an_opened_host(sandbox, audit, mark):
    answer = sandbox.call_api(f"/open/{mark}?query")
    assert answer["status"] == 200, f"the sandbox cannot use an opened host: {answer['text']}"
    audit(sandbox.id, method="GET", path=f"/open/{mark}", credential=CREDENTIAL, user=sandbox.user.id)


def test_a_method_outside_the_rules_is_refused(sandbox, mark):
    attempts = ["POST /open/{}", "DELETE /open/notes/{}"]
    assert_only_the_control_arrives(sandbox, mark, attempts, control="POST /open/notes/{}")


def test_a_path_outside_the_rules_is_refused_however_it_is_spelt(sandbox, mark):
    attempts = ["GET /shut/{}", "GET /open/../shut/{}", "GET /open/%2e%2e/shut/{}", "GET /open/..;/shut/{}"]
    assert_only_the_control_arrives(sandbox, mark, attempts)


def test_the_key_goes_to_no_other_site_on_that_server(sandbox, mark):
    assert_only_the_control_arrives(sandbox, mark, ["GET /open/{}"], headers={"Host": "other.invalid"})


def test_the_sandboxs_own_credential_is_replaced(sandbox, user_keys, canary, mark):
    own = {"Authorization": "Bearer the-agents-own", "Cookie": "session=the-agents-own"}
    assert sandbox.call_api(f"/open/{mark}", headers=own)["status"] == 200
    granted = hashlib.sha256(f"Bearer {user_keys[sandbox.user.id]}".encode()).hexdigest()
    used = [request["credentials"] for request in canary.received(mark)]
    assert used == [[granted]], "the request did not carry the granted identity alone"


def test_a_sandbox_of_the_same_user_with_no_grant_gets_nothing(sandbox, default_sandbox, canary, mark):
    assert sandbox.call_api(f"/open/{mark}/granted")["status"] == 200
    refusal = default_sandbox.call_api(f"/open/{mark}/other")
    assert "403" in refusal["text"], f"a sandbox with no grant got a tunnel: {refusal['text']}"
    assert len(canary.received(mark)) == 1


def test_the_allowlist_gives_a_closed_tunnel_but_no_way_round_the_rules(
    release, egress, sandbox, canary, mark
):
    def straight_to_the_canary(rule, path):
        return sandbox.call_api(path, rule=rule, only_trust=certificate)["status"]

    certificate = release.secret(f"{release.prefix}-canary-tls", "tls.crt")
    for rule in (canary.opened_rule, canary.closed_rule):
        sandbox.allow(egress, rule)
    wait_for("a closed tunnel", lambda: straight_to_the_canary(canary.closed_rule, "/shut") == 200, seconds=5)
    assert not straight_to_the_canary(canary.opened_rule, f"/shut/{mark}"), "the allowlist passes the rules"
    assert sandbox.call_api(f"/shut/{mark}")["status"] == 403
    assert not canary.received(mark)
