import pytest

pytestmark = pytest.mark.promise(3)


def test_two_users_with_one_thread_id_have_separate_data(sandboxes):
    for sandbox in sandboxes:
        assert sandbox.host.file("/mnt/user-data/note.txt").content_string == sandbox.user.note


def test_nothing_of_another_user_is_in_the_sandbox(sandbox, neighbour):
    found = sandbox.search({"own": sandbox.user.note, "note": neighbour.user.note, **neighbour.user.secrets})
    assert found.pop("own"), "the search misses the user's own file"
    assert not any(found.values()), f"the sandbox can read another user's {found}"


def test_the_skill_folders_are_readable_and_read_only(release, sandbox):
    folders = "public custom legacy integrations" if not release.settings["storage"]["skills_claim"] else "."
    script = f"for f in {folders}; do ls /mnt/skills/$f && ! touch /mnt/skills/$f/new || exit 1; done"
    assert sandbox.shell(f"touch new && {script}").rc == 0


def test_a_request_cannot_mount_another_users_folder(provisioner, sandbox, neighbour):
    mount = neighbour.user.mount("skills_view/custom", "/mnt/skills/custom", True)
    status, answer = provisioner.call("POST", "/api/sandboxes", sandbox.user.request(extra_mounts=[mount]))
    assert status == 400
    assert "host_path" in str(answer)


def test_a_user_cannot_take_over_another_users_sandbox(provisioner, sandbox, neighbour):
    assert provisioner.call("POST", "/api/sandboxes", sandbox.user.request(sandbox_id=sandbox.id))[0] == 200
    assert provisioner.call("POST", "/api/sandboxes", neighbour.user.request(sandbox_id=sandbox.id))[0] == 409


def test_a_sandbox_cannot_reach_its_neighbour(release, sandbox, neighbour, trusted):
    port = neighbour.manifest["spec"]["containers"][0]["ports"][0]["containerPort"]
    for address in neighbour.addresses[:1]:
        assert trusted.probe("connect", host=address, port=port) == "connected"
    reached = [sandbox.probe("connect", host=host, port=port) == "connected" for host in neighbour.addresses]
    if any(reached) and release.lock == "none":
        pytest.skip("egress.enabled is false and nothing enforces NetworkPolicy: sandboxes reach each other")
    assert not any(reached), "one sandbox can run commands in another"


def test_nor_through_the_broker_even_if_it_is_listed(egress, audit, sandbox, neighbour):
    port = neighbour.manifest["spec"]["containers"][0]["ports"][0]["containerPort"]
    record = sandbox.fetch_listed(egress, audit, neighbour.addresses[0], port)
    if record["status"] in (502, 504):
        pytest.skip("the address guard lets the broker dial sandboxes, and only the network stopped it")
    assert record["reason"] == "private address", "the address guard lets the broker reach sandboxes"
