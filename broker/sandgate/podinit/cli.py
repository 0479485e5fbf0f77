"""`sandgate init-pod` and `sandgate install-cli`."""

import argparse
import json
import os
import sys
from pathlib import Path

from sandgate.podinit import arrival, folders, network_policy, nftables, trust
from sandgate.podinit.endpoint import Endpoint, InitError

DEFAULT_DEST = "/mnt/integrations/lark-cli/runtime"
DEFAULT_BINARY = "/opt/lark-cli/bin/lark-cli"
REWRITTEN_ADDRESS = (
    ". If the broker is up, the network plugin may rewrite Service addresses before the lock sees them, as "
    "Cilium's socket load balancing does: set its socketLB.hostNamespaceOnly, or egress.lock: networkPolicy"
)


def init_pod(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("sandgate init-pod", description="Prepare a sandbox pod.")
    parser.add_argument("--stage", choices=["shim", "cli"], help="what to write into $LARK_CLI_RUNTIME_DEST")
    parser.add_argument(
        "--lock",
        choices=["nftables", "network-policy"],
        help="lock this network namespace to $SANDGATE_EGRESS_ADDRESS, or prove that the cluster has",
    )
    parser.add_argument(
        "--redirect", action="store_true", help="lead look-ups and plain connections to the connector"
    )
    parser.add_argument(
        "--wait",
        type=float,
        default=8,
        metavar="SECONDS",
        help="how long to wait for the broker, and for a NetworkPolicy to apply (default: %(default)s)",
    )
    parser.add_argument(
        "--clients",
        type=Path,
        metavar="FOLDER",
        help="where to write the trusted authorities, the broker's among them, and $SANDGATE_FILES",
    )
    parser.add_argument("--also-trust", type=Path, metavar="FILE", help="further authorities, in PEM")
    parser.add_argument("--storage", type=Path, help="where to make the folders in $SANDGATE_FOLDERS")
    parser.add_argument("--owner", type=int, nargs=2, metavar=("UID", "GID"), help="whom to make them as")
    options = parser.parse_args(arguments)
    try:
        if options.lock or options.clients:
            authority = join_network(options.lock, options.redirect, options.wait)
            if options.clients:
                prepare_clients(options.clients, authority, options.also_trust)
        if options.stage:
            stage(options.stage, runtime_folder())
        if options.owner:
            folders.become(*options.owner)
        if options.storage:
            folders.make(options.storage, json.loads(os.environ.get("SANDGATE_FOLDERS", "{}")))
    except InitError as error:
        return fail(error)
    return 0


def install_cli(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "sandgate install-cli", description="Write the real lark-cli into a folder."
    )
    parser.add_argument(
        "dest", nargs="?", type=Path, help=f"default: $LARK_CLI_RUNTIME_DEST or {DEFAULT_DEST}"
    )
    try:
        stage("cli", parser.parse_args(arguments).dest or runtime_folder())
    except InitError as error:
        return fail(error)
    return 0


def join_network(lock: str | None, redirect: bool, wait_seconds: float) -> bytes:
    """The broker's authority, if it has one."""
    broker = endpoint("SANDGATE_EGRESS_ADDRESS")
    token = required("SANDGATE_TASK_TOKEN")
    if lock == "nftables":
        nftables.lock(broker, redirect)
    elif lock:
        network_policy.prove(broker, endpoint("SANDGATE_CANARY_ADDRESS"), wait_seconds)
    return arrival.announce(broker, token, wait_seconds, REWRITTEN_ADDRESS if lock == "nftables" else "")


def prepare_clients(folder: Path, authority: bytes, also_trust: Path | None) -> None:
    placeholders: dict[str, str] = json.loads(os.environ.get("SANDGATE_FILES", "{}"))
    try:
        files = {name: text.encode() for name, text in placeholders.items()}
        for name, content in (files | trust.files(authority, also_trust)).items():
            (folder / name).write_bytes(content)
            (folder / name).chmod(0o644)
    except OSError as error:
        raise InitError(f"cannot prepare {folder}: {error}") from None


def stage(kind: str, dest: Path) -> None:
    try:
        if kind == "shim":
            from sandgate.shim.install import install

            install(dest)
        else:
            from sandgate.podinit import direct

            binary = Path(os.environ.get("DEERFLOW_LARK_BROKER_CLI") or DEFAULT_BINARY)
            direct.install(binary, os.environ.get("SANDGATE_LARK_CLI_VERSION") or "unknown", dest)
    except OSError as error:
        raise InitError(f"cannot write lark-cli into {dest}: {error}") from None


def runtime_folder() -> Path:
    return Path(os.environ.get("LARK_CLI_RUNTIME_DEST") or DEFAULT_DEST)


def endpoint(variable: str) -> Endpoint:
    return Endpoint(variable, required(variable))


def required(variable: str) -> str:
    if value := os.environ.get(variable, "").strip():
        return value
    raise InitError(f"{variable} is not set")


def fail(error: InitError) -> int:
    print(f"sandgate: {error}", file=sys.stderr)
    return 1
