"""Keeps the Secrets that hold the site's keys, so that no key passes through Helm's values."""

import base64
import json
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import previous_secrets
from ..module_utils.key_text import KeyFileError, parse_key
from ..module_utils.programs import Failure
from ..module_utils.registry import docker_config
from ..module_utils.target import TARGET_OPTION, Object, Target

DOCUMENTATION = """
module: secrets
short_description: Keep the site's keys in Secrets
description:
  - Creates the namespace if it is missing. A Secret with no data is not made.
  - Keeps a copy of each Secret that it replaces, until C(settle_secrets) runs.
  - Returns the names of the Secrets that this run, or an interrupted one, replaced.
extends_documentation_fragment: sandgate.sandgate.target
options:
  secrets:
    description: The Secrets.
    type: list
    elements: dict
    required: true
    suboptions:
      name: {description: The Secret's name., type: str, required: true}
      data: {description: Its keys and values. Empty values are left out., type: dict, required: true}
      variable: {description: Checks each value as a key. Errors use this name; C(*) is the entry., type: str}
      registry: {description: Makes a pull secret for this registry from C(password) in the data., type: str}
      username: {description: The pull secret's user., type: str}
"""


def checked_key(variable: str, value: object) -> str:
    if value is not None and not isinstance(value, str):
        raise Failure(f"{variable} was not read as text: put it in quotes")
    try:
        return parse_key((value or "").encode(errors="replace"))
    except KeyFileError as fault:
        raise Failure(f"{variable} {fault}") from None


def manifest(
    release: str, name: str, data: dict[str, Any], variable: str | None, registry: str | None, username: str
) -> Object:
    if variable:
        texts = {key: checked_key(variable.replace("*", key), value) for key, value in data.items()}
    else:
        texts = {key: text for key, value in data.items() if (text := str(value or "").strip())}
    if registry and texts:
        texts = {".dockerconfigjson": docker_config(registry, username, texts["password"])}
    secret_type = "kubernetes.io/dockerconfigjson" if registry else "Opaque"
    encoded = {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()}
    return previous_secrets.secret_manifest(release, name, secret_type, encoded)


def namespace_is_missing(target: Target) -> bool:
    try:
        return target.get("namespace", target.namespace) is None
    except Failure as failure:
        # A user whose rights end at the namespace was given one that exists.
        if "Forbidden" in str(failure):
            return False
        raise


def main() -> None:
    options = {
        "name": {"required": True},
        "data": {"type": "dict", "required": True, "no_log": True},
        "variable": {},
        "registry": {},
        "username": {},
    }
    module = AnsibleModule(
        argument_spec={
            "target": TARGET_OPTION,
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
    written: dict[str, list[str]] = {"create": [], "replace": []}
    try:
        target = Target(**module.params["target"])
        # All are checked before any is written: a running broker takes up a route's new key at once.
        secrets = [manifest(target.release, **entry) for entry in module.params["secrets"]]
        if (new_namespace := namespace_is_missing(target)) and not module.check_mode:
            target.kubectl("create", "namespace", "--", target.namespace)
        unsettled = previous_secrets.copies(target)
        for secret in secrets:
            name = secret["metadata"]["name"]
            if not secret["data"]:
                continue
            live = target.get("secret", name)
            if live and live.get("data") == secret["data"]:
                continue
            verb = "replace" if live else "create"
            written[verb].append(name)
            if not module.check_mode:
                if live and name not in unsettled:
                    previous_secrets.keep(target, live)
                target.kubectl(verb, "--filename=-", stdin=json.dumps(secret))
    except Failure as failure:
        module.fail_json(str(failure))
    summary = "".join(f"{verb} Secret {name}\n" for verb, names in written.items() for name in names)
    module.exit_json(
        changed=new_namespace or bool(summary),
        replaced=sorted({*written["replace"], *unsettled}),
        diff={"prepared": summary},
    )


if __name__ == "__main__":
    main()
