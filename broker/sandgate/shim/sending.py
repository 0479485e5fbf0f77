"""Sends the files that a command names, read with the sandbox's own rights."""

import os
import select
import stat

from sandgate.shim import wire

FRAME_BYTES = 1 << 22
# An existing output is sent whole up to this size, in case the command adds to it.
SMALL_OUTPUT_BYTES = 1 << 20
# Names beyond these are not sent. Delivery still refuses to replace them unasked.
MAX_NAMES = 2000


def send_files(link: wire.Link, purpose: str, base: str, name: str) -> None:
    """Answers a FETCH. Entries are named relative to `base`."""
    sender = _Sender(link, os.fsdecode(wire.pack(base)))
    name = os.fsdecode(wire.pack(name))
    send = {wire.INPUT: sender.send_input, wire.OUTPUT: sender.send_output, wire.TREE: sender.send_tree}
    try:
        sender.send_parent(name)
        send[purpose](name)
    except _Declined:
        return
    link.send(wire.END)


class _Declined(Exception):
    """The sidecar spoke out of turn: its next frames say why it takes no more."""


class _Sender:
    def __init__(self, link: wire.Link, base: str) -> None:
        self.link = link
        self.base = base

    def send_parent(self, name: str) -> None:
        while name != ".":
            name = os.path.dirname(name) or "."
            status = self._status(name)
            if status:
                self._announce(name, status)
                return

    def send_input(self, name: str) -> None:
        status = self._status(name)
        if status and stat.S_ISDIR(status.st_mode):
            self._announce(name, status)
        elif status:
            self._send_content(name)

    def send_tree(self, root: str) -> None:
        self.send_input(root)
        folders = [root] if os.path.isdir(self._path(root)) else []
        while folders:
            folder = folders.pop()
            for entry in list(os.scandir(self._path(folder))):
                name = os.path.join(folder, entry.name)
                if entry.is_dir(follow_symlinks=False):
                    self._announce(name, entry.stat())
                    folders.append(name)
                elif entry.is_file(follow_symlinks=False):
                    self._send_content(name)

    def send_output(self, name: str) -> None:
        """Shows the CLI what it would find in its way, so that it can refuse to overwrite."""
        status, path = self._status(name), self._path(name)
        if status and stat.S_ISDIR(status.st_mode):
            self._announce(name, status)
            self._send_names(name, "")
            return
        if (
            status
            and os.path.isfile(path)
            and status.st_size <= SMALL_OUTPUT_BYTES
            and os.access(path, os.R_OK)
        ):
            self._send_content(name)
        elif status:
            self._announce(name, status)
        # The CLI may add an extension.
        self._send_names(os.path.dirname(name) or ".", os.path.basename(name) + ".")

    def _send_names(self, folder: str, prefix: str) -> None:
        try:
            names = [name for name in os.listdir(self._path(folder)) if name.startswith(prefix)]
        except OSError:
            return
        for name in names[:MAX_NAMES]:
            name = os.path.join(folder, name)
            if os.path.exists(self._path(name)):
                self._announce(name, os.stat(self._path(name)))

    def _heed_sidecar(self) -> None:
        if select.select([self.link.socket], [], [], 0)[0]:
            raise _Declined

    def _path(self, name: str) -> str:
        return os.path.join(self.base, name)

    def _status(self, name: str) -> "os.stat_result | None":
        """None for a missing file, which the CLI reports in its own words."""
        try:
            return os.stat(self._path(name))
        except PermissionError:
            raise
        except OSError:
            return None

    def _announce(self, name: str, status: os.stat_result, kind: int = wire.NAME) -> None:
        self._heed_sidecar()
        details = wire.pack("", status.st_size, stat.S_IMODE(status.st_mode), status.st_mtime_ns)
        self.link.send(wire.FOLDER if stat.S_ISDIR(status.st_mode) else kind, os.fsencode(name) + details)

    def _send_content(self, name: str) -> None:
        with open(self._path(name), "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            self._announce(name, status, wire.FILE)
            # Sizes in /proc and /sys mean nothing, and pipes have none: small files are read to their end.
            size = status.st_size if status.st_size > wire.CHUNK else 0
            for offset in range(0, size, FRAME_BYTES):
                self._heed_sidecar()
                self.link.send_from(file.fileno(), offset, min(size - offset, FRAME_BYTES))
            if size:
                file.seek(size)
            while chunk := file.read(wire.CHUNK):
                self._heed_sidecar()
                self.link.send(wire.DATA, chunk)
        self.link.send(wire.DATA)
