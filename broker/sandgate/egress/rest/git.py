"""The start of a git push, which names the refs that it changes, and the report that refuses it."""

import re
from collections.abc import Sequence

from sandgate.egress.http.refusal import Refusal
from sandgate.egress.rules.request_rules import wildcard_pattern

MAX_COMMAND_BYTES = 1 << 18
_FLUSH = b"0000"
_LENGTH = re.compile(rb"[0-9a-fA-F]{4}")
_OBJECT = rb"(?:[0-9a-f]{64}|[0-9a-f]{40})"
_SHALLOW = re.compile(rb"shallow %b\n?" % _OBJECT)
_COMMAND = re.compile(rb"%b (%b) ([^\x00-\x20\x7f]{1,1024})(?:\x00([ -~]*))?\n?" % (_OBJECT, _OBJECT))
_ODD_NAME = re.compile(rb"\.\.|/\.|//|[\\:~^?*\[]|@\{")
_REPORT_TYPE = ((b"Content-Type", b"application/x-git-receive-pack-result"),)


def _packet(data: bytes) -> bytes:
    return b"%04x%b" % (len(data) + 4, data)


class PushRules:
    def __init__(self, branches: Sequence[str]) -> None:
        patterns = "|".join(map(wildcard_pattern, branches)) or "(?!)"
        self._refs = re.compile(f"refs/heads/(?:{patterns})".encode())
        self.words = f"pushes to the branches {', '.join(branches)}" if branches else "no push"

    def objection(self, ref: bytes, deletes: bool) -> str | None:
        if not self._refs.fullmatch(ref) or _ODD_NAME.search(ref):
            return f"this credential allows {self.words}"
        return "a branch cannot be deleted" if deletes else None


class Push:
    def __init__(self) -> None:
        self._position = 0
        self._commands: list[tuple[bytes, bool]] = []
        self._capabilities: set[bytes] = set()
        self._complete = False

    def read(self, start: bytes | bytearray) -> bool:
        """Whether `start`, which only grows, holds all the commands. Raises Refusal."""
        while not self._complete and len(start) >= self._position + 4:
            length = start[self._position : self._position + 4]
            if length == _FLUSH:
                self._complete = True
                break
            end = self._position + (int(length, 16) if _LENGTH.fullmatch(length) else 0)
            if not self._position + 4 < end <= MAX_COMMAND_BYTES:
                raise Refusal(400, "unreadable push", "it is malformed, or names too many refs")
            if len(start) < end:
                break
            self._take(bytes(start[self._position + 4 : end]))
            self._position = end
        return self._complete

    def _take(self, line: bytes) -> None:
        if command := _COMMAND.fullmatch(line):
            self._commands.append((command[2], not command[1].strip(b"0")))
            self._capabilities.update(each.partition(b"=")[0] for each in (command[3] or b"").split())
        elif not _SHALLOW.fullmatch(line):
            raise Refusal(400, "unreadable push", "only plain commands pass; push without --signed")

    @property
    def refs(self) -> list[str]:
        return [ref.decode(errors="replace") for ref, _ in self._commands]

    def check(self, rules: PushRules) -> None:
        """One bad ref refuses them all. Raises Refusal."""
        if not self._complete:
            raise Refusal(400, "unreadable push", "its list of refs does not end")
        objections = [rules.objection(*command) for command in self._commands]
        if b"push-options" in self._capabilities:  # they can merge a branch, or make a repository public
            objections = [each or "push options are not allowed" for each in objections]
        if any(objections):
            raise self._refusal([each or "another ref of this push was refused" for each in objections])

    def _refusal(self, objections: list[str]) -> Refusal:
        if not self._capabilities & {b"report-status", b"report-status-v2"}:
            return Refusal(403, "push not allowed", objections[0])
        lines = [
            b"ng %b sandgate: %b\n" % (ref, objection.encode())
            for (ref, _), objection in zip(self._commands, objections, strict=True)
        ]
        report = [*map(_packet, [b"unpack ok\n", *lines]), _FLUSH]
        if self._capabilities & {b"side-band", b"side-band-64k"}:
            report = [*(_packet(b"\1" + packet) for packet in report), _FLUSH]
        refusal = Refusal(200, "push not allowed", objections[0], _REPORT_TYPE)
        refusal.body = b"".join(report)
        return refusal
