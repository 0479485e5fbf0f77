"""Reads which keys the release's kept revisions need."""

import json
from concurrent.futures import ThreadPoolExecutor

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.programs import Failure
from ..module_utils.target import TARGET_OPTION, Object, Target

DOCUMENTATION = """
module: history
short_description: Read the routes of each revision that Helm keeps
description: Returns C(revisions), newest first. Each is the chart's values, cut down to what has a key.
extends_documentation_fragment: sandgate.sandgate.target
options: {}
"""


def revisions(target: Target) -> list[Object]:
    def routes(revision: Object) -> Object:
        command = ("get", "values", target.release, f"--revision={revision['revision']}", "--output=json")
        egress = (json.loads(target.helm(*command)) or {}).get("egress") or {}
        return {"egress": {kind: egress.get(kind) or {} for kind in ("credentials", "llm", "mcp")}}

    try:
        kept = json.loads(target.helm("history", target.release, "--output=json"))
    except Failure as failure:
        # Preflight goes on to name every right that is missing.
        if "release: not found" in str(failure) or "forbidden" in str(failure):
            return []
        raise
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(routes, reversed(kept)))


def main() -> None:
    module = AnsibleModule(argument_spec={"target": TARGET_OPTION}, supports_check_mode=True)
    try:
        module.exit_json(changed=False, revisions=revisions(Target(**module.params["target"])))
    except Failure as failure:
        module.fail_json(str(failure))


if __name__ == "__main__":
    main()
