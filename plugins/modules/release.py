"""Upgrades the Helm release only if something would change, since every upgrade adds a revision."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import yaml
from ansible.module_utils.basic import AnsibleModule

from ..module_utils import rollout
from ..module_utils.programs import Failure, run
from ..module_utils.target import TARGET_OPTION, Object, Target, helm_json, manifest_objects

DOCUMENTATION = """
module: release
short_description: Install or upgrade the Helm release
description:
  - Compares the render with the live release and with the cluster's objects, and upgrades if either differs.
  - A failed upgrade is rolled back. Works with Helm 3 and 4.
extends_documentation_fragment: sandgate.sandgate.target
options:
  chart: {description: The chart's folder or reference., type: str, required: true}
  chart_values: {description: The chart's values., type: dict, required: true}
  timeout: {description: Seconds to wait for the release to be ready., type: int, default: 300}
  restart: {description: Whether to restart the release's Deployments too., type: bool, default: false}
"""
NO_PULL_LOGIN = (
    "\nThe cluster has no pull secret, and is never given the push login. If the registry needs a login, "
    "set sandgate_pull_username and sandgate_pull_password to one that can only read."
)


def parsed(manifest: str) -> list[Object]:
    """Helm 3 and 4 print the same objects with different spacing."""
    return sorted(manifest_objects(manifest), key=lambda item: (item["kind"], item["metadata"]["name"]))


def without_secrets(objects: list[Object]) -> str:
    for item in objects:
        for field in ("data", "stringData"):
            if item["kind"] == "Secret" and field in item:
                item[field] = dict.fromkeys(item[field], "(hidden)")
    return yaml.safe_dump_all(objects)


def drift(target: Target, manifest: str) -> str:
    """What was changed in the cluster behind Helm's back. kubectl hides the values of Secrets."""
    done = subprocess.run(
        ["kubectl", *target.flags("--context"), "diff", "--server-side", "--force-conflicts", "--filename=-"],
        input=manifest,
        capture_output=True,
        text=True,
    )
    if done.returncode > 1:
        raise Failure(f"kubectl diff: {done.stderr.strip()}")
    return done.stdout


def makes_missing_secrets(release: Object, values: Object) -> bool:
    """Without lookups the chart cannot tell, and always has this hook."""
    hooks = [hook["name"] for hook in release.get("hooks") or ()]
    return values.get("lookups", True) and any(name.endswith("-make-secrets") for name in hooks)


def safety_flags() -> list[str]:
    if run("helm", "version", "--short").startswith("v3."):
        return ["--atomic"]
    # Client-side apply, as in Helm 3, so that edits by hand cause no conflict.
    return ["--rollback-on-failure", "--server-side=false"]


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "target": TARGET_OPTION,
            "chart": {"required": True},
            "chart_values": {"type": "dict", "required": True},
            "timeout": {"type": "int", "default": 300},
            "restart": {"type": "bool", "default": False},
        },
        supports_check_mode=True,
    )
    params = module.params
    try:
        target = Target(**params["target"])

        def upgrade(*flags: str) -> Object:
            command = (
                "upgrade",
                "--install",
                target.release,
                params["chart"],
                "--reset-values",
                "--values=-",
            )
            release: Object = helm_json(
                target.helm(*command, "--output=json", *flags, stdin=json.dumps(params["chart_values"]))
            )
            return release

        with ThreadPoolExecutor() as pool:
            rendering = pool.submit(upgrade, "--dry-run=server")
            live = target.live_release()
            drifting = pool.submit(drift, target, live.get("manifest", ""))
            wanted = rendering.result()
        before, after = parsed(live.get("manifest", "")), parsed(wanted["manifest"])
        diff = {}
        if before != after or live["info"]["status"] != "deployed":
            diff = {"before": without_secrets(before), "after": without_secrets(after)}
        elif drifted := drifting.result():
            diff = {"prepared": drifted}
        elif makes_missing_secrets(wanted, params["chart_values"]):
            diff = {"prepared": "make the egress broker's missing Secrets\n"}
        if params["restart"] and live and not module.check_mode:
            rollout.restart(target)
            if not diff:  # otherwise the pods may need the upgrade before they can start, and Helm waits
                rollout.await_ready(target, params["timeout"])
        if not diff:
            module.exit_json(changed=params["restart"])
        if not module.check_mode:
            flags = [*safety_flags(), f"--timeout={params['timeout']}s"]
            wanted = rollout.explained(target, lambda: upgrade(*flags))
    except Failure as failure:
        refused_pull = "pull" in str(failure).lower() and not params["chart_values"].get("imagePullSecrets")
        module.fail_json(str(failure) + NO_PULL_LOGIN * refused_pull)
    module.exit_json(
        changed=True, notes=wanted["info"].get("notes", ""), **({"diff": diff} if module._diff else {})
    )


if __name__ == "__main__":
    main()
