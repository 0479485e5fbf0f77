"""Removes the release and its sandboxes, and no stored data."""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.programs import Failure
from ..module_utils.site_secrets import OWNER_LABEL
from ..module_utils.target import TARGET_OPTION, Target

DOCUMENTATION = """
module: uninstall
short_description: Remove the release, its sandboxes and the site's keys
description: Claims, host folders, the egress broker's own Secrets and the namespace stay.
extends_documentation_fragment: sandgate.sandgate.target
"""


def uninstall(target: Target, dry_run: bool) -> list[str]:
    def delete(kinds: str, selector: str) -> list[str]:
        mode = f"--dry-run={'server' if dry_run else 'none'}"
        output = target.kubectl("delete", kinds, f"--selector={selector}", mode, "--output=name")
        return [word for word in output.split() if "/" in word]

    # Sandboxes go first, since their NetworkPolicies go with the release.
    removed = delete("pods", f"{target.selector},app.kubernetes.io/component=sandbox")
    if target.live_release():
        removed.append(f"release/{target.release}")
        if not dry_run:
            target.helm("uninstall", target.release, "--wait")
            # Helm leaves its hooks' pods, and any sandbox made in between.
            removed += delete("pods", target.selector)
    return removed + delete("secrets", f"{OWNER_LABEL}={target.release}")


def main() -> None:
    module = AnsibleModule(argument_spec={"target": TARGET_OPTION}, supports_check_mode=True)
    try:
        removed = uninstall(Target(**module.params["target"]), module.check_mode)
    except Failure as failure:
        module.fail_json(str(failure))
    module.exit_json(
        changed=bool(removed), diff={"prepared": "".join(f"remove {name}\n" for name in removed)}
    )


if __name__ == "__main__":
    main()
