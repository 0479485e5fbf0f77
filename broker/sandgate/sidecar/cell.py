"""A private folder and a confined thread, in which one command starts.

Landlock binds a thread and its children. Confining a throwaway thread lets the command start by vfork
with no helper program, and lets all the preparation happen before the call arrives.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import threading
from queue import Empty, SimpleQueue

from sandgate.sidecar import landlock
from sandgate.sidecar.guard import within
from sandgate.sidecar.profile import Profile
from sandgate.sidecar.settings import CERTIFICATE_VARIABLES, Settings

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc")
# /etc/resolv.conf may be a link out of /etc.
_SYSTEM_FILES = ("/etc/resolv.conf", "/dev/urandom", "/dev/random", "/dev/zero")

Process = subprocess.Popen[bytes]


def _shared_rules(settings: Settings) -> list[tuple[str, int]]:
    private = [os.path.realpath(path) for path in (settings.config_dir, settings.data_dir, settings.work_dir)]
    programs = {os.path.dirname(os.path.realpath(settings.cli)), sys.prefix, sys.base_prefix}
    programs = {folder for folder in programs if not any(within(path, folder) for path in private)}
    certificates = [settings.cli_environment.get(name, "").split(":") for name in CERTIFICATE_VARIABLES]
    readable = [
        *_SYSTEM_FILES,
        settings.config_dir,
        *(path for paths in certificates for path in paths if path),
    ]
    return [
        *((path, landlock.RUN) for path in {*_SYSTEM, *programs, settings.cli}),
        *((path, landlock.READ) for path in readable),
        *((path, landlock.WRITE) for path in ("/dev/null", settings.locks_dir, settings.data_dir)),
    ]


class Cell:
    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        self.folder = os.path.join(cells.root, os.urandom(8).hex())
        self.cwd, self._home = f"{self.folder}/work", f"{self.folder}/home"
        self._orders: SimpleQueue[tuple[list[str], tuple[int, int, int]] | None] = SimpleQueue()
        self._results: SimpleQueue[Process | Exception] = SimpleQueue()
        for folder in (self.folder, self.cwd, self._home):
            os.mkdir(folder, 0o700)
        threading.Thread(target=self._launch, daemon=True).start()

    def start(self, arguments: list[str], streams: tuple[int, int, int]) -> Process:
        self._orders.put((arguments, streams))
        result = self._results.get()
        if isinstance(result, Exception):
            raise result
        return result

    def remove(self) -> None:
        self._orders.put(None)
        try:
            for folder in (self.cwd, self._home, self.folder):
                os.rmdir(folder)
        except OSError:
            shutil.rmtree(self.folder, ignore_errors=True)

    def _launch(self) -> None:
        cells = self._cells
        environment = cells.settings.cli_environment | dict.fromkeys(cells.scratch_variables, self._home)
        try:
            if cells.landlock:
                landlock.confine_thread(cells.landlock, [*cells.rules, (self.folder, landlock.WRITE)])
            if order := self._orders.get():
                arguments, (stdin, stdout, stderr) = order
                with cells.starting:
                    process = subprocess.Popen(
                        [cells.settings.cli, *arguments],
                        stdin=stdin,
                        stdout=stdout,
                        stderr=stderr,
                        cwd=self.cwd,
                        env=environment,
                        start_new_session=True,
                    )
                    cells.children.add(process.pid)
                self._results.put(process)
        except Exception as error:
            self._results.put(error)


class Cells:
    def __init__(self, settings: Settings, profile: Profile) -> None:
        self.settings = settings
        self.scratch_variables = ("HOME", "TMPDIR", profile.environment["logs"])
        self.landlock = landlock.abi_version()
        self.rules = _shared_rules(settings)
        self.starting = threading.Lock()
        self.children: set[int] = set()
        self._spare: SimpleQueue[Cell] = SimpleQueue()
        with contextlib.suppress(OSError):  # under Landlock the CLI could not create it
            os.mkdir(settings.locks_dir, 0o700)
        if os.getpid() == 1:
            # A killed container leaves its copies on the volume, and no other sidecar shares that.
            for name in os.listdir(settings.work_dir):
                if name.startswith("sandgate-calls-"):
                    shutil.rmtree(os.path.join(settings.work_dir, name), ignore_errors=True)
        self.root = os.path.join(settings.work_dir, f"sandgate-calls-{os.urandom(4).hex()}")
        os.makedirs(self.root, 0o700)
        self.prepare()

    def take(self) -> Cell:
        try:
            return self._spare.get_nowait()
        except Empty:
            return Cell(self)

    def prepare(self) -> None:
        if self._spare.empty():
            with contextlib.suppress(OSError):  # the next call meets the same error, and reports it
                self._spare.put(Cell(self))

    def reap_orphans(self) -> None:
        """As PID 1, the sidecar inherits the processes that a command leaves behind."""
        with self.starting, contextlib.suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_pid in self.children:
                    return
                os.waitpid(ended.si_pid, 0)

    def close(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)
