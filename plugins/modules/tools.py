"""Names the programs that are missing."""

import shutil
import sys
from importlib.util import find_spec

from ansible.module_utils.basic import AnsibleModule

DOCUMENTATION = """
module: tools
short_description: Require programs on PATH
description: Fails with one line that names every missing program.
options:
  names: {description: The programs., type: list, elements: str, required: true}
  libraries: {description: Python modules., type: list, elements: str, default: []}
"""


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "names": {"type": "list", "elements": "str", "required": True},
            "libraries": {"type": "list", "elements": "str", "default": []},
        },
        supports_check_mode=True,
    )
    if missing := [name for name in module.params["names"] if not shutil.which(name)]:
        module.fail_json(f"Missing prerequisite: {', '.join(missing)} on PATH")
    if missing := [name for name in module.params["libraries"] if not find_spec(name)]:
        module.fail_json(
            f"Missing prerequisite: the Python modules {', '.join(missing)} for {sys.executable}"
        )
    module.exit_json(changed=False)


if __name__ == "__main__":
    main()
