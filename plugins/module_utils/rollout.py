"""Restarts the release's Deployments, and says why a rollout does not finish."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

from .programs import Failure
from .target import Target


def restart(target: Target) -> None:
    target.kubectl("rollout", "restart", "deployments", f"--selector={target.selector}")


def await_ready(target: Target, seconds: int) -> None:
    command = ("rollout", "status", "deployments", f"--selector={target.selector}", f"--timeout={seconds}s")
    explained(target, lambda: target.kubectl(*command))


def explained[Result](target: Target, step: Callable[[], Result]) -> Result:
    """Helm and kubectl say only that they timed out, and a rollback removes the pods that could say why."""
    troubles: dict[str, str] = {}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(step)
        while not wait([running], timeout=3).done:
            with suppress(Failure):
                troubles |= pod_troubles(target)
    try:
        return running.result()
    except Failure as failure:
        raise Failure("\n".join([str(failure), *map(": ".join, troubles.items())])) from None


def pod_troubles(target: Target) -> dict[str, str]:
    """Why the release's pods are not running, by container."""
    selector = f"--selector={target.selector},app.kubernetes.io/component notin (sandbox,canary,test)"
    events = json.loads(target.kubectl("get", "events", "--field-selector=type=Warning", "--output=json"))
    warnings = {event["involvedObject"].get("uid"): event["message"] for event in events["items"]}
    troubles = {}
    for pod in json.loads(target.kubectl("get", "pods", selector, "--output=json"))["items"]:
        containers = pod["status"].get("containerStatuses", [])
        if not containers or not all(container["ready"] for container in containers):
            states = [
                state
                for item in containers
                for state in (*item["lastState"].values(), *item["state"].values())
            ]
            causes = [*(state.get("message") for state in states), warnings.get(pod["metadata"]["uid"])]
            if cause := next(filter(None, causes), None):
                troubles[pod["metadata"]["labels"]["app.kubernetes.io/component"]] = cause.strip()
    return troubles
