"""Starts or removes the local cluster's node."""

import os
import re
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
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
# The PID namespace is made before this runs, so that no parent stays behind in the node's cgroup.
ISOLATED = ["unshare", "--net", "--mount", "--uts", "--ipc", "--cgroup", "--mount-proc", "catatonit", "--"]
CONTROLLERS = {"cpu", "cpuset", "io", "memory", "pids"}
START_SECONDS = 900  # a slow machine is no fault; a start that fails ends sooner
STOP_SECONDS = 120
# What a node that was stopped leaves behind, and a new one must not find.
RUNTIME_FOLDERS = ["containerd", "kubelet", "log", "volumes"]


def node_cgroups() -> list[Path]:
    if (CGROUP_ROOT / "cgroup.controllers").exists():
        return [CGROUP_ROOT / CGROUP_NAME]
    return sorted({procs.parent.resolve() / CGROUP_NAME for procs in CGROUP_ROOT.glob("*/cgroup.procs")})


def node_is_populated() -> bool:
    return any(procs.read_text() for cgroup in node_cgroups() for procs in cgroup.rglob("cgroup.procs"))


def running_pid(folder: Path) -> int | None:
    """The node's first process, if the recorded id is still that of a process in the node's cgroup."""
    try:
        pid = int((folder / "pid").read_text())
        return pid if CGROUP_NAME in Path(f"/proc/{pid}/cgroup").read_text() else None
    except FileNotFoundError, ProcessLookupError, ValueError:
        return None


def join_cgroups() -> None:
    for cgroup in node_cgroups():
        cgroup.mkdir(exist_ok=True)
        if cgroup.parent.name == "cpuset":
            for setting in ("cpuset.cpus", "cpuset.mems"):
                (cgroup / setting).write_text((cgroup.parent / setting).read_text())
        (cgroup / "cgroup.procs").write_text("0")


def borrow_controllers(folder: Path) -> None:
    """Under cgroup v2, systemd hands down only the controllers that its own units use."""
    control = CGROUP_ROOT / "cgroup.subtree_control"
    if not control.exists():
        return
    available = CONTROLLERS.intersection((CGROUP_ROOT / "cgroup.controllers").read_text().split())
    for name in available.difference(control.read_text().split()):
        with (folder / "borrowed-controllers").open("a") as borrowed:
            print(name, file=borrowed)
        try:
            control.write_text(f"+{name}")
        except OSError as error:
            raise OSError(f"cannot enable the {name} controller in {control}: {error.strerror}") from None


def return_controllers(folder: Path) -> None:
    borrowed = folder / "borrowed-controllers"
    if borrowed.exists():
        for name in borrowed.read_text().split():
            with suppress(OSError):  # something else has come to use it
                (CGROUP_ROOT / "cgroup.subtree_control").write_text(f"-{name}")
        borrowed.unlink()


def remove_cgroups() -> None:
    """A cgroup stays busy until the kernel has finished with its last process."""
    deadline = time.monotonic() + STOP_SECONDS
    while remaining := [path for cgroup in node_cgroups() for path, _, _ in cgroup.walk(top_down=False)]:
        try:
            for path in remaining:
                path.rmdir()
        except OSError as error:
            if time.monotonic() > deadline:
                raise OSError(f"the node's processes did not end: {error}") from None
            time.sleep(0.1)


def remove_mounts(folder: Path) -> None:
    """What an interrupted image build left on the host."""
    for line in reversed(Path("/proc/self/mounts").read_text().splitlines()):
        target = re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), line.split()[1])
        if Path(target).is_relative_to(folder.resolve()):
            subprocess.run(["umount", "--lazy", target], check=False)


def start(folder: Path, ports: list[int]) -> None:
    remove_cgroups()
    borrow_controllers(folder)
    for name in RUNTIME_FOLDERS:
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir()
    listeners = [socket.create_server(("127.0.0.1", port)) for port in ports]
    descriptors = [listener.fileno() for listener in listeners]
    with (folder / "log/boot").open("w") as log:
        os.unshare(os.CLONE_NEWPID)
        first = subprocess.Popen(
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
    (folder / "pid").write_text(str(first.pid))
    deadline = time.monotonic() + START_SECONDS
    while not (folder / "log/ready").exists():
        if first.poll() is not None or time.monotonic() > deadline:
            first.kill()
            raise OSError(f"the node did not start: {(folder / 'log/boot').read_text()[-1000:]}")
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
    foreign = pid is None and node_is_populated()
    try:
        if module.params["state"] == "absent":
            if pid:
                # The kernel ends a PID namespace with its first process; its mounts and links go with it.
                os.kill(pid, signal.SIGKILL)
            if not foreign:
                remove_cgroups()
                return_controllers(folder)
            remove_mounts(folder)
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
