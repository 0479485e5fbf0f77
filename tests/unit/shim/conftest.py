from tests.unit.sidecar.conftest import api, new_rig, rig, shell_cli

__all__ = ["api", "new_rig", "rig", "shell_cli"]
