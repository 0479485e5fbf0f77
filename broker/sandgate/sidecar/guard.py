"""Finds arguments that point at what the CLI must not be told to touch."""

import os
import re
from collections.abc import Iterable

_SEPARATORS = re.compile(r"""[=,@:"'<>\n]""")
_PATH_MAX = 4096


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _possible_paths(text: str) -> set[str]:
    """Any flag of any release might take a path, alone or inside a value."""
    if "/" not in text:
        return set()
    attached = text[2:] if re.match(r"-\w", text) else ""
    parts = (text, attached, *_SEPARATORS.split(text.replace("\\/", "/")))
    return {part.strip().rstrip("\\") for part in parts if "/" in part and len(part) < _PATH_MAX}


def points_into(texts: Iterable[str], folders: Iterable[str], starts: Iterable[str]) -> bool:
    """Whether a path in `texts`, read from one of the directories `starts`, ends up in one of `folders`."""
    paths = {
        os.path.join(start, path) for text in texts for path in _possible_paths(text) for start in starts
    }
    for path in paths:
        if "\0" in path:
            continue
        ends = {os.path.normpath("/" + path.lstrip("/"))}
        # Only a path whose first folder exists here can pass through a link.
        if os.path.lexists("/".join(path.split("/", 2)[:2])):
            ends.update(_steps(path))
        if any(within(end, folder) for end in ends for folder in folders):
            return True
    return False


def _steps(path: str) -> Iterable[str]:
    """The real places on the way along `path`. In /proc, links mean something else to the CLI."""
    place = "/"
    for part in path.split("/"):
        place = os.path.normpath(os.path.join(place, part))
        if os.path.islink(place):
            place = os.path.realpath(place)
        yield place
        if not os.path.isdir(place):
            return
