"""Names the programs that are missing."""

import shutil

from ansible.module_utils.basic import AnsibleModule

DOCUMENTATION = """
module: tools
short_description: Require programs on PATH
description: Fails with one line that names every missing program.
options:
  names: {description: The programs., type: list, elements: str, required: true}
"""


def main() -> None:
    module = AnsibleModule(
        argument_spec={"names": {"type": "list", "elements": "str", "required": True}},
        supports_check_mode=True,
    )
    if missing := [name for name in module.params["names"] if not shutil.which(name)]:
        module.fail_json(f"Missing prerequisite: {', '.join(missing)} on PATH")
    module.exit_json(changed=False)


if __name__ == "__main__":
    main()
