"""Where the sandbox's paths lie in a command's private folder, and what the command did there.

The private working directory stands for the sandbox's. A path that leaves it gets an alias folder
inside it, because most releases of the CLI accept no other kind of path.
"""

import os
import stat
from typing import NamedTuple

from sandgate.sidecar.errors import TransferFailed

MAX_ENTRIES = 50_000
MAX_DEPTH = 100


class Entry(NamedTuple):
    is_folder: bool
    inode: int = 0
    size: int = 0
    mtime: int = 0
    ctime: int = 0


def leaves_cwd(path: str) -> bool:
    return path.startswith("/") or ".." in path.split("/")


class Workspace:
    def __init__(self, cwd: str, sandbox_cwd: str) -> None:
        self.cwd = cwd
        self._sandbox_cwd = sandbox_cwd
        self._aliases: dict[str, str] = {}  # sandbox folder, as it was written: alias
        self._bases: dict[str, str] = {}

    def locate(self, path: str, force_alias: bool = False) -> tuple[str, str, str]:
        """The sandbox folder that `path` starts from, its name in there, and what to tell the CLI."""
        if not leaves_cwd(path) and not force_alias:
            return "", os.path.normpath(path), path
        trimmed = path.rstrip("/") or "/"
        base, name = os.path.split(trimmed)
        if name in ("", ".", "..") or not base:
            base, name = trimmed, ""
        if base not in self._aliases:
            alias = f"sandgate-{os.urandom(6).hex()}"
            self._aliases[base], self._bases[alias] = alias, base
        return base, name or ".", f"{self._aliases[base]}/{name}".rstrip("/") + path[len(trimmed) :]

    def private_path(self, base: str, name: str) -> str:
        if leaves_cwd(name) or name.count("/") > MAX_DEPTH:
            raise TransferFailed(
                f"cannot copy {name}: it is outside its folder or over {MAX_DEPTH} levels deep"
            )
        return os.path.normpath(os.path.join(self.cwd, self._aliases.get(base, ""), name))

    def sandbox_path(self, name: str) -> str:
        first, _, rest = name.partition("/")
        return os.path.join(self._bases[first], rest) if first in self._bases else name

    def translations(self) -> dict[bytes, bytes]:
        """Private paths, as they may appear in output, and the sandbox's paths for them."""
        pairs = [(self.cwd, self._sandbox_cwd)] if self._sandbox_cwd else []
        for base, alias in self._aliases.items():
            absolute = os.path.normpath(os.path.join(self._sandbox_cwd, base))
            pairs += [(alias, base), (f"{self.cwd}/{alias}", absolute)]
        pairs += [(private + "/", "/") for private, public in pairs if public == "/"]
        return {os.fsencode(private): os.fsencode(public) for private, public in pairs}

    def scan(self) -> dict[str, Entry]:
        """Folders and regular files, parents first. Links are neither followed nor returned."""
        entries, folders = {}, [""]
        while folders:
            folder = folders.pop()
            try:
                with os.scandir(os.path.join(self.cwd, folder)) as listing:
                    for item in listing:
                        name, status = folder + item.name, item.stat(follow_symlinks=False)
                        if stat.S_ISDIR(status.st_mode):
                            entries[name] = Entry(True)
                            folders.append(name + "/")
                        elif stat.S_ISREG(status.st_mode):
                            times = status.st_mtime_ns, status.st_ctime_ns
                            entries[name] = Entry(False, status.st_ino, status.st_size, *times)
                        if len(entries) > 2 * MAX_ENTRIES:
                            raise TransferFailed(f"the command made more than {MAX_ENTRIES} files")
            except FileNotFoundError:
                # A running command moved something. A partial listing would read as deletions.
                if os.path.isdir(os.path.join(self.cwd, folder)):
                    folders.append(folder)
        return entries
