"""Recognises paths that lead to what the CLI must not be told to touch."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from sandgate.sidecar.errors import Refused

# An ASCII character as JSON or HTML escapes it.
_ESCAPE = re.compile(
    r"\\u00([0-7][0-9a-f])|&#x0*([0-7][0-9a-f]);?|&#0*(1?[0-9]{2});?|\\/|&sol;", re.IGNORECASE
)
_INTO_PROC = re.compile(r"/proc/|/fd/[./]*\.\.")
# The entries of /proc that show a process's variables, mounts or files.
_PROC_ENTRY = re.compile(r"/(?:cwd|environ|fd|map_files|mem|mountinfo|mounts|mountstats|root|s?maps)\b")
_OVERLAP = 1024


def within(path: str, folders: Iterable[str]) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def refusal(place: str = "the credentials") -> Refused:
    message = f"a path into {place} is disabled in broker mode. Name a file in your workspace."
    return Refused(f"path into {place}", message)


def possible_paths(arguments: Iterable[str]) -> Iterator[str]:
    """Each argument, also as the value in `--flag=x`, `-ox`, `field=x`, `@x`, `dir:x` and `x,y`."""
    for argument in arguments:
        if len(argument) < 4096:
            value = argument[2:] if re.match(r"-\w", argument) else argument
            values = {argument, value, value.partition("=")[2], value.rpartition("=")[2]}
            values |= {part.strip() for each in values for part in each.split(",")}
            yield from filter(None, values | {re.sub(r"\A(@|dir:)", "", each) for each in values})


def check_arguments(arguments: Iterable[str], credentials: Iterable[str]) -> None:
    """Only for a clear and early answer: what keeps the CLI from such a path is elsewhere."""
    for path in possible_paths(argument for argument in arguments if "/" in argument):
        if " " not in path and within(
            posixpath.dirname(posixpath.normpath("/" + path.lstrip("/"))), credentials
        ):
            raise refusal()


def _unescaped(match: re.Match[str]) -> str:
    return chr(int(match[3]) if match[3] else int(match[1] or match[2] or "2f", 16))


class TextGuard:
    """For a kernel on which the CLI's own paths cannot be watched: searches all that the caller gives it."""

    def __init__(self, credentials: Iterable[str]) -> None:
        self._credentials = [f"{folder}/" for folder in credentials]
        self._tail = ""
        self._names_proc = self._names_entry = False

    def check(self, piece: str) -> None:
        text, self._tail = self._tail + piece, (self._tail + piece)[-_OVERLAP:]
        text = unquote(_ESCAPE.sub(_unescaped, re.sub(r"\\+", r"\\", text))).replace("&period;", ".")
        if any(folder in text for folder in self._credentials):
            raise refusal()
        # Apart, so that no padding between the two hides them.
        self._names_proc |= bool(_INTO_PROC.search(text))
        self._names_entry |= bool(_PROC_ENTRY.search(text))
        if self._names_proc and self._names_entry:
            raise refusal("the broker's /proc")
