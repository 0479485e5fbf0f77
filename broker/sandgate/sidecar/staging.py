"""Copies the files that a command names from the sandbox into its private folder."""

import errno
import os
import shutil
import socket
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from sandgate.shim import wire
from sandgate.sidecar.callers import Caller, ShimCaller
from sandgate.sidecar.errors import Refused, TransferFailed, TransferTimedOut
from sandgate.sidecar.guard import PATH_MAX, paths_in_arguments, paths_in_document, points_into, within
from sandgate.sidecar.http import STALL_SECONDS
from sandgate.sidecar.profile import FileFlag, Profile, Words, fits
from sandgate.sidecar.references import (
    FlagValue,
    document_sources,
    flag_values,
    replace_in_document,
    replace_in_value,
)
from sandgate.sidecar.settings import Settings
from sandgate.sidecar.workspace import MAX_ENTRIES, Workspace, leaves_cwd

MAX_DOCUMENT_BYTES = 8 << 20
MAX_DOCUMENT_QUOTES = 400_000
MAX_NAMED_PATHS = 1000
FILES_PER_CALL = 2  # a call moves at most this many times the largest file, each way


class Staging:
    def __init__(
        self, caller: Caller, workspace: Workspace, credentials: list[str], settings: Settings
    ) -> None:
        self._caller = caller
        self._workspace = workspace
        self._credentials = credentials
        self._max_file_bytes = settings.max_file_bytes
        self._timeout = settings.timeout
        self._timer: threading.Timer | None = None
        self._expired = False
        self._fetched: set[tuple[str, str, str]] = set()
        self._documents: set[str] = set()
        self._entries = 0
        self._alias_cwd = False
        self.copied: list[str] = []
        self.bytes_copied = 0

    def stage(self, words: Words, profile: Profile) -> list[str]:
        """Returns the arguments for the CLI."""
        try:
            return self._stage(words, profile)
        except ConnectionError, TimeoutError:
            if self._expired:
                raise TransferTimedOut from None
            raise
        finally:
            if self._timer:
                self._timer.cancel()

    def _stage(self, words: Words, profile: Profile) -> list[str]:
        arguments = list(self._caller.arguments)
        self._guard(paths_in_arguments(arguments, profile))
        values = list(flag_values(arguments, words, profile))
        # Aliases lie in the working directory, so they would become part of a tree that starts there.
        self._alias_cwd = any(leaves_cwd(found.value.lstrip("@")) for found in values)
        for found in values:
            arguments[found.index] = found.prefix + self._stage_value(found)
        if fits(words, profile.save_here) and all(found.flag.purpose == wire.INPUT for found in values):
            self._fetch(wire.OUTPUT, "", ".")
        self._guard_proc(paths_in_arguments(arguments, profile))
        # Last, when the caller can no longer replace what was checked.
        for source in sorted(document_sources(arguments, words, profile)):
            self._guard_source(source)
        return arguments

    def _guard(self, paths: Iterable[str]) -> None:
        if points_into(paths, self._credentials, self._workspace.cwd, rooted=True):
            raise _refusal("the credentials")

    def _guard_proc(self, paths: Iterable[str]) -> None:
        """After staging, what is left names the sidecar's own files, and /proc gives the hidden path away."""
        if points_into(paths, ["/proc"], self._workspace.cwd):
            raise _refusal("the broker's /proc")

    def _guard_source(self, source: str) -> None:
        path, contents = os.path.normpath(os.path.join(self._workspace.cwd, source)), []
        if not within(path, self._workspace.cwd):
            if os.path.exists(path):
                raise _refusal("the broker's own files")
        elif os.path.isfile(path):
            with open(path, "rb") as file:
                contents.append(file.read(MAX_DOCUMENT_BYTES + 1))
        if source == "-":
            self._caller.stdin = self._whole_stdin()
            contents.append(self._caller.stdin)
        for content in contents:
            text = _document_text(content, source)
            self._guard(paths_in_document(text))
            self._guard_proc(paths_in_document(text))

    def _stage_value(self, found: FlagValue) -> str:
        value, flag = found.value, found.flag
        if flag.embeds and value == "-":
            self._caller.stdin = self._stage_document(self._whole_stdin(), flag)
        staged = replace_in_value(value, flag.form, partial(self._stage_path, flag=flag))
        if flag.embeds and flag.form == "at" and staged == value:
            return os.fsdecode(self._stage_document(os.fsencode(value), flag))
        return staged

    def _stage_document(self, content: bytes, flag: FileFlag) -> bytes:
        text, replace = (
            _document_text(content, flag.names[-1]),
            partial(self._stage_path, flag=FileFlag(flag.names)),
        )
        return os.fsencode(replace_in_document(text, flag.image_prefix, replace))

    def _stage_path(self, path: str, flag: FileFlag) -> str:
        if len(path) >= PATH_MAX or "\0" in path:
            if flag.form == "at" and not leaves_cwd(path):
                return path
            raise TransferFailed(f"the path for {flag.names[-1]} is too long or holds a NUL")
        self._guard([path])
        whole_cwd = flag.purpose == wire.TREE and os.path.normpath(path) == "."
        base, name, alias = self._workspace.locate(path, whole_cwd and self._alias_cwd)
        self._fetch(flag.purpose, base, name)
        private = self._workspace.private_path(base, name)
        if flag.form == "at" and " " in path and not os.path.exists(private):
            return path  # a message that starts with "@"
        if flag.embeds and os.path.isfile(private) and private not in self._documents:
            self._documents.add(private)
            with open(private, "r+b") as file:
                content = self._stage_document(file.read(MAX_DOCUMENT_BYTES + 1), flag)
                file.seek(0)
                file.write(content)
                file.truncate()
        return alias

    def _whole_stdin(self) -> bytes:
        caller = self._caller
        if caller.stdin is not None or not isinstance(caller, ShimCaller):
            return caller.stdin or b""
        content = bytearray()
        self._expect_data(self._timeout + 1)  # the program that writes it may be slow
        while len(content) <= MAX_DOCUMENT_BYTES:
            caller.send(wire.READ)
            if not (chunk := caller.receive()[1]):
                break
            content += chunk
        caller.connection.settimeout(None)
        return bytes(content)

    def _expect_data(self, stall_seconds: float) -> None:
        self._caller.connection.settimeout(stall_seconds)
        if not self._timer:
            self._timer = threading.Timer(self._timeout, self._expire)
            self._timer.daemon = True
            self._timer.start()

    def _expire(self) -> None:
        """Otherwise a caller that sends a byte now and then would keep its slot for good."""
        self._expired = True
        with suppress(OSError):
            self._caller.connection.shutdown(socket.SHUT_RD)

    def _count(self, entries: int) -> None:
        self._entries += entries
        if self._entries > MAX_ENTRIES:
            raise TransferFailed(f"the command names more than {MAX_ENTRIES} files")

    def _fetch(self, purpose: str, base: str, name: str) -> None:
        caller = self._caller
        if (purpose, base, name) in self._fetched:
            return
        self._fetched.add((purpose, base, name))
        if len(self._fetched) > MAX_NAMED_PATHS:
            raise TransferFailed(f"the command names more than {MAX_NAMED_PATHS} paths")
        if not isinstance(caller, ShimCaller):
            return
        self._expect_data(STALL_SECONDS)
        caller.send(wire.FETCH, wire.pack(purpose, base, name))
        while (frame := caller.receive())[0] != wire.END:
            name, *numbers = wire.unpack(frame[1])
            try:
                self._store(caller.link, frame[0], base, name, *map(int, numbers))
            except ValueError, TypeError, OverflowError:
                raise ConnectionError("the entry is malformed") from None
            except ConnectionError, TimeoutError:
                raise
            except OSError as error:
                where = os.path.join(base, name)
                raise TransferFailed(f"cannot copy {where} to the broker: {error.strerror}") from error
        caller.connection.settimeout(None)

    def _store(
        self, link: wire.Link, kind: int, base: str, name: str, size: int, mode: int, mtime: int
    ) -> None:
        path = self._workspace.private_path(base, name)
        self._count(1 if os.path.isdir(os.path.dirname(path)) else 1 + name.count("/"))
        os.makedirs(path if kind == wire.FOLDER else os.path.dirname(path), exist_ok=True)
        if kind == wire.FOLDER or (kind == wire.NAME and os.path.exists(path)):
            return
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, mode & 0o777 | 0o600)
        try:
            if kind == wire.FILE:
                self._receive_content(link, fd, os.path.normpath(os.path.join(base, name)), size)
            os.utime(fd, ns=(mtime, mtime))
        finally:
            os.close(fd)

    def _receive_content(self, link: wire.Link, fd: int, name: str, announced: int) -> None:
        check_size(name, announced, self.bytes_copied, self._max_file_bytes)
        if announced > shutil.disk_usage(self._workspace.cwd).free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        received = 0
        while size := link.next_frame()[1]:
            received += size
            check_size(name, received, self.bytes_copied, self._max_file_bytes)
            link.copy(size, fd)
        self.bytes_copied += received
        self.copied.append(name)


def _document_text(content: bytes, name: str) -> str:
    if len(content) > MAX_DOCUMENT_BYTES:
        raise TransferFailed(f"the text for {name} is over the limit of {MAX_DOCUMENT_BYTES} bytes")
    if content.count(b'"') + content.count(b"'") > MAX_DOCUMENT_QUOTES:
        raise TransferFailed(f"the text for {name} has over {MAX_DOCUMENT_QUOTES} quotation marks")
    return os.fsdecode(content)


def _refusal(place: str) -> Refused:
    message = f"a path into {place} is disabled in broker mode. Name a file in your workspace."
    return Refused(f"path into {place}", message)


def check_size(name: str, size: int, earlier: int, max_file_bytes: int) -> None:
    if size > max_file_bytes:
        raise TransferFailed(f"{name} is over the limit of {max_file_bytes} bytes for one file")
    if earlier + size > FILES_PER_CALL * max_file_bytes:
        raise TransferFailed(
            f"the files are over the limit of {FILES_PER_CALL * max_file_bytes} bytes for one call"
        )
