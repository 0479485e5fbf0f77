"""Starts or removes the local cluster's node."""

import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

DOCUMENTATION = """
module: local_node
short_description: Start or remove the node of the local cluster
description:
  - Runs C(boot.sh) from the state folder in its own namespaces and cgroup.
  - The node has no link to the host. It inherits one listening socket on the host's loopback for each port.
options:
  folder: {description: The node's state folder., type: path, required: true}
  ports: {description: Ports to relay from the host's loopback., type: list, elements: int, default: []}
  state: {description: Whether the node runs., type: str, choices: [started, absent], default: started}
"""

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_NAME = "sandgate-local"
NAMESPACES = ["--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup"]
ISOLATED = ["unshare", *NAMESPACES, "--fork", "--mount-proc", "--kill-child", "catatonit", "--"]
# What a node that was stopped leaves behind, and a new one must not find.
RUNTIME_FOLDERS = ["containerd", "kubelet", "log", "volumes"]


def node_cgroups() -> list[Path]:
    if (CGROUP_ROOT / "cgroup.controllers").exists():
        return [CGROUP_ROOT / CGROUP_NAME]
    return sorted({procs.parent.resolve() / CGROUP_NAME for procs in CGROUP_ROOT.glob("*/cgroup.procs")})


def node_processes() -> set[int]:
    return {
        int(pid)
        for cgroup in node_cgroups()
        for procs in cgroup.rglob("cgroup.procs")
        for pid in procs.read_text().split()
    }


def running_pid(folder: Path) -> int | None:
    """The node's first process, if the recorded id is still that of a process in the node's cgroup."""
    try:
        pid = int((folder / "pid").read_text())
        return pid if CGROUP_NAME in Path(f"/proc/{pid}/cgroup").read_text() else None
    except FileNotFoundError, ProcessLookupError:
        return None


def join_cgroups() -> None:
    for cgroup in node_cgroups():
        cgroup.mkdir(exist_ok=True)
        if cgroup.parent.name == "cpuset":
            for setting in ("cpuset.cpus", "cpuset.mems"):
                (cgroup / setting).write_text((cgroup.parent / setting).read_text())
        (cgroup / "cgroup.procs").write_text("0")


def remove_cgroups() -> None:
    for cgroup in node_cgroups():
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)


def start(folder: Path, ports: list[int]) -> None:
    remove_cgroups()
    for name in RUNTIME_FOLDERS:
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir()
    listeners = [socket.create_server(("127.0.0.1", port)) for port in ports]
    descriptors = [listener.fileno() for listener in listeners]
    with (folder / "log/boot").open("w") as log:
        unshare = subprocess.Popen(
            [*ISOLATED, "bash", str(folder / "boot.sh"), *map(str, descriptors)],
            env={"PATH": os.environ["PATH"], "HOME": str(folder)},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=descriptors,
            preexec_fn=join_cgroups,
            start_new_session=True,
        )
    deadline = time.monotonic() + 120
    while not (folder / "log/ready").exists():
        if unshare.poll() is not None or time.monotonic() > deadline:
            unshare.kill()
            raise OSError(f"the node did not start: {(folder / 'log/boot').read_text()[-1000:]}")
        time.sleep(0.1)
    (folder / "pid").write_text(Path(f"/proc/{unshare.pid}/task/{unshare.pid}/children").read_text().strip())


def stop(pid: int) -> None:
    # The kernel ends a PID namespace with its first process; the mounts and links go with it.
    os.kill(pid, signal.SIGKILL)
    deadline = time.monotonic() + 60
    while node_processes():
        if time.monotonic() > deadline:
            raise OSError(f"processes {sorted(node_processes())} of the node did not end")
        time.sleep(0.1)


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "folder": {"type": "path", "required": True},
            "ports": {"type": "list", "elements": "int", "default": []},
            "state": {"choices": ["started", "absent"], "default": "started"},
        }
    )
    folder = Path(module.params["folder"])
    pid = running_pid(folder)
    foreign = pid is None and bool(node_processes())
    try:
        if module.params["state"] == "absent":
            if pid:
                stop(pid)
            if not foreign:
                remove_cgroups()
            module.exit_json(changed=bool(pid))
        if foreign:
            module.fail_json("Another checkout's local cluster is running. Run `make down` there first.")
        if not pid:
            start(folder, module.params["ports"])
    except OSError as error:
        module.fail_json(str(error))
    module.exit_json(changed=not pid, pid=running_pid(folder))


if __name__ == "__main__":
    main()
