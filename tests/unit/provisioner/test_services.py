"""A Service gets its selector late. Whatever becomes of the create request, its URL has to work."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.chart.helm import CHART
from tests.unit.provisioner.control_plane import eventually
from tests.unit.provisioner.release import wait_until_healthy

NO_SWEEP = {"reapIntervalSeconds": 100, "startWaitSeconds": 25}


@pytest.fixture(scope="module")
def release(install_for_module):
    return install_for_module({"provisioner": NO_SWEEP}).start()


def replica(release, **settings):
    release.helm("upgrade", "sandgate", CHART, values={"provisioner": NO_SWEEP | settings})
    return wait_until_healthy(release.start_provisioner())


def selector(release, sandbox_id):
    (service,) = release.objects("services", labelSelector=f"sandgate.dev/sandbox-id={sandbox_id}")
    return service["spec"].get("selector")


def answers(release, sandbox_id):
    url = release.pod(sandbox_id)["metadata"]["annotations"]["sandgate.dev/url"]
    return httpx.get(f"{url}/v1/sandbox", trust_env=False).is_success


def begin_slow_create(release, threads, sandbox_id, api):
    """Returns when the pod is on its node, where it has no address yet."""
    release.kubelet.statuses[sandbox_id] = {}
    creation = threads.submit(release.create, sandbox_id, api)
    eventually(lambda: "pods" in release.traces(sandbox_id) and "nodeName" in release.pod(sandbox_id)["spec"])
    return creation


def leave_unconnected(release, sandbox_id):
    doomed = replica(release)
    with ThreadPoolExecutor() as threads:
        begin_slow_create(release, threads, sandbox_id, doomed)
        doomed.process.kill()
    release.kubelet.give_address(release.pod(sandbox_id))
    assert selector(release, sandbox_id) is None
    with pytest.raises(httpx.ConnectError):
        answers(release, sandbox_id)


def test_the_selector_waits_for_the_address_and_names_that_very_pod(release):
    with ThreadPoolExecutor() as threads:
        creation = begin_slow_create(release, threads, "prompt", release.api)
        assert selector(release, "prompt") is None
        release.kubelet.give_address(pod := release.pod("prompt"))
        assert creation.result().json()["status"] == "Running"
    assert selector(release, "prompt") == {
        key: pod["metadata"]["labels"][key] for key in ("sandgate.dev/sandbox-id", "sandgate.dev/instance")
    }


def test_a_pending_answers_url_works_with_no_more_help_from_the_provisioner(release):
    hasty = replica(release, startWaitSeconds=1)
    release.kubelet.statuses["slow"] = {}
    assert release.create("slow", hasty).json()["status"] == "Pending"
    hasty.process.kill()
    eventually(lambda: "nodeName" in release.pod("slow")["spec"])
    release.kubelet.give_address(release.pod("slow"))
    eventually(lambda: answers(release, "slow"), 10)
    assert release.api.get("/api/sandboxes/slow").json()["status"] == "Running"


def test_a_repeated_request_connects_what_a_killed_replica_left(release):
    leave_unconnected(release, "repeated")
    assert release.create("repeated").json()["status"] == "Running"
    assert answers(release, "repeated")


def test_a_sweep_connects_what_a_killed_replica_left(release):
    leave_unconnected(release, "swept")
    replica(release)  # which sweeps as it starts
    eventually(lambda: answers(release, "swept"), 10)
