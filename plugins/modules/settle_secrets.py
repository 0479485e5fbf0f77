"""Ends a change of the site's keys, with the new ones or with the previous ones."""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import previous_secrets, rollout
from ..module_utils.programs import Failure
from ..module_utils.target import TARGET_OPTION, Target

DOCUMENTATION = """
module: settle_secrets
short_description: End a change of the site's keys
description: Removes the copies that the C(secrets) module kept, after putting their values back if asked to.
extends_documentation_fragment: sandgate.sandgate.target
options:
  restore: {description: Whether to put the previous values back., type: bool, required: true}
  restart: {description: Whether the Deployments must restart to read them., type: bool, required: true}
"""

RECOVERY_SECONDS = 300


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "target": TARGET_OPTION,
            "restore": {"type": "bool", "required": True},
            "restart": {"type": "bool", "required": True},
        }
    )
    try:
        target = Target(**module.params["target"])
        if module.params["restore"]:
            previous_secrets.restore(target)
            if module.params["restart"] and target.live_release():
                rollout.restart(target)
                rollout.await_ready(target, RECOVERY_SECONDS)
        previous_secrets.discard(target)
    except Failure as failure:
        module.fail_json(str(failure))
    module.exit_json(changed=True)


if __name__ == "__main__":
    main()
