"""Keeps the Secrets that hold the site's keys, so that no key passes through Helm's values."""

import base64
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import rollout, site_secrets
from ..module_utils.key_text import KeyFileError, parse_key
from ..module_utils.programs import Failure
from ..module_utils.registry import ECR, docker_config
from ..module_utils.target import TARGET_OPTION, Object, Target

DOCUMENTATION = """
module: secrets
short_description: Keep the site's keys in Secrets
description:
  - Creates the namespace if it is missing. A Secret with no data is not made.
  - C(checked) only reads the keys, and does not reach the cluster.
  - A change is C(pending) before the release is upgraded, and C(settled) or C(restored) after it.
  - Returns the names that it C(replaced), and as C(unsettled) those whose value may not be in effect yet.
extends_documentation_fragment: sandgate.sandgate.target
options:
  state: {description: The step., choices: [checked, pending, settled, restored], default: pending}
  replaced: {description: The Secrets to restore., type: list, elements: str, default: []}
  restart: {description: Whether to restart the Deployments after restoring., type: bool, default: false}
  secrets:
    description: The Secrets.
    type: list
    elements: dict
    required: true
    suboptions:
      name: {description: The Secret's name., type: str, required: true}
      data: {description: Its keys and values. Empty values are left out., type: dict, required: true}
      keep: {description: Entries that a rollback needs., type: list, elements: str, default: []}
      variable: {description: Checks each value as a key. Errors use this name; C(*) is the entry., type: str}
      registry: {description: Makes a pull secret for this registry from C(password) in the data., type: str}
      username: {description: The pull secret's user., type: str}
"""

RECOVERY_SECONDS = 300


def checked_key(variable: str, value: object) -> str:
    if value is not None and not isinstance(value, str):
        raise Failure(f"{variable} was not read as text: put it in quotes")
    if value and value.lstrip().startswith("-----BEGIN "):
        return value  # a GitHub App's private key, which the chart's check reads
    try:
        return parse_key((value or "").encode(errors="replace"))
    except KeyFileError as fault:
        raise Failure(f"{variable} {fault}") from None


def manifest(
    release: str, name: str, data: dict[str, Any], variable: str | None, registry: str | None, username: str
) -> Object:
    if variable:
        texts = {
            key: checked_key(variable.replace("*", key.partition(".")[0]), value)
            for key, value in data.items()
        }
    else:
        texts = {key: text for key, value in data.items() if (text := str(value or "").strip())}
    if registry and texts:
        if ECR.match(registry):
            raise Failure(
                "An ECR login lasts 12 hours, after which no sandbox could start. Leave "
                "sandgate_pull_username unset, and give the nodes' IAM role the right to pull"
            )
        texts = {".dockerconfigjson": docker_config(registry, username, texts["password"])}
    secret_type = site_secrets.PULL_SECRET if registry else "Opaque"
    encoded = {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()}
    return site_secrets.manifest(release, name, secret_type, encoded)


def namespace_is_missing(target: Target) -> bool:
    try:
        return target.get("namespace", target.namespace) is None
    except Failure as failure:
        # A user whose rights end at the namespace was given one that exists.
        if "Forbidden" in str(failure):
            return False
        raise


def begin(target: Target, secrets: list[Object], keep: site_secrets.Kept, dry_run: bool) -> Object:
    if (new_namespace := namespace_is_missing(target)) and not dry_run:
        target.kubectl("create", "namespace", "--", target.namespace)
    interrupted = site_secrets.copies(target)
    verbs = site_secrets.begin(target, secrets, keep, interrupted, dry_run)
    return {
        "changed": new_namespace or bool(verbs),
        "replaced": [name for name, verb in verbs.items() if verb == "replace"],
        "unsettled": sorted({*verbs, *interrupted}),
        "diff": {"prepared": "".join(f"{verb} Secret {name}\n" for name, verb in verbs.items())},
    }


def undo(target: Target, replaced: list[str], restart: bool) -> None:
    site_secrets.restore(target, replaced)
    if restart and target.live_release():
        rollout.restart(target)
        rollout.await_ready(target, RECOVERY_SECONDS)
    site_secrets.discard_copies(target)


def main() -> None:
    options = {
        "name": {"required": True},
        "data": {"type": "dict", "required": True, "no_log": True},
        "keep": {"type": "list", "elements": "str", "default": []},
        "variable": {},
        "registry": {},
        "username": {},
    }
    module = AnsibleModule(
        argument_spec={
            "target": TARGET_OPTION,
            "state": {"choices": ["checked", "pending", "settled", "restored"], "default": "pending"},
            "replaced": {"type": "list", "elements": "str", "default": []},
            "restart": {"type": "bool", "default": False},
            "secrets": {
                "type": "list",
                "elements": "dict",
                "required": True,
                "no_log": False,
                "options": options,
            },
        },
        supports_check_mode=True,
    )
    params, result = module.params, {"changed": True}
    try:
        target = Target(**params["target"])
        # All are checked before any is written: a running broker takes up a route's new key at once.
        keep = {entry["name"]: entry.pop("keep") for entry in params["secrets"]}
        secrets = [manifest(target.release, **entry) for entry in params["secrets"]]
        if params["state"] == "pending":
            result = begin(target, secrets, keep, module.check_mode)
        elif params["state"] == "checked" or module.check_mode:
            result = {"changed": False}
        elif params["state"] == "settled":
            site_secrets.settle(target, secrets, keep)
        else:
            undo(target, params["replaced"], params["restart"])
    except Failure as failure:
        module.fail_json(str(failure))
    module.exit_json(**result)


if __name__ == "__main__":
    main()
