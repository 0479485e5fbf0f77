"""The `sandgate` command. A subcommand is imported only when called: the broker image has no libraries."""

import sys
from importlib import import_module

from sandgate import __version__

# name: (module, function taking the remaining arguments, summary)
COMMANDS = {
    "serve": ("sidecar.cli", "serve", "run lark-cli for the sandbox, as the pod's sidecar"),
    "install-shim": ("shim.install", "install_shim", "write the lark-cli shim into a folder"),
    "install-cli": ("podinit.cli", "install_cli", "write the real lark-cli into a folder (direct mode)"),
    "init-pod": ("podinit.cli", "init_pod", "lock a sandbox pod's network and stage lark-cli"),
    "connector": ("connector.cli", "connector", "carry a sandbox's plain connections to the egress broker"),
    "egress": ("egress.cli", "egress", "run the egress broker"),
    "provisioner": ("provisioner.cli", "provisioner", "run the sandbox provisioner"),
    "make-secrets": ("provisioner.broker_secrets", "make_secrets", "make the egress broker's own Secrets"),
    "new-authority": ("provisioner.broker_secrets", "new_authority", "print a Secret with a new authority"),
    "policy": ("console.cli", "policy", "show, widen or revoke a task's egress policy"),
    "credential": ("console.cli", "credential", "set, delete or list users' keys"),
    "audit": ("console.cli", "audit", "show a task's outbound requests"),
    "status": ("console.cli", "status", "show the sandboxes, their policies and recent denials"),
}


def usage() -> str:
    rows = "".join(f"  {name:<15}{summary}\n" for name, (_, _, summary) in COMMANDS.items())
    return f"usage: sandgate COMMAND [--help]\n\n{rows}"


def main() -> int:
    name, *arguments = sys.argv[1:] or [""]
    if name in ("-h", "--help"):
        sys.stdout.write(usage())
        return 0
    if name == "--version":
        print(__version__)
        return 0
    if name not in COMMANDS:
        sys.stderr.write((f"sandgate: unknown command {name!r}\n" if name else "") + usage())
        return 2
    module, function, _ = COMMANDS[name]
    exit_code: int = getattr(import_module(f"sandgate.{module}"), function)(arguments)
    return exit_code
