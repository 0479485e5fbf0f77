"""Finds arguments that point at what the CLI must not be told to touch."""

import os
import re
from collections.abc import Iterable, Sequence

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


def points_into(texts: Iterable[str], folders: Sequence[str], cwd: str, rooted: bool = False) -> bool:
    """Whether a path in `texts` leads into one of `folders`. `rooted` also reads relative paths from /."""
    paths = set()
    for path in {path for text in texts for path in _possible_paths(text) if "\0" not in path}:
        if path.startswith("/") or rooted:
            paths.add("/" + path.lstrip("/"))
        if ".." in path and not path.startswith("/"):
            paths.add(f"{cwd}/{path}")
    # The CLI may drop `..` before it follows links, or after.
    paths |= set(map(os.path.normpath, paths))
    return any(within(place, folder) for path in paths for place in _steps(path) for folder in folders)


def _steps(path: str) -> Iterable[str]:
    """The real places on the way along `path`. The way matters: /proc's links lead the CLI elsewhere."""
    place, parts = "/", iter(path.split("/")[1:])
    for part in parts:
        place = os.path.normpath(os.path.join(place, part))
        yield place
        if not os.access(place, os.F_OK):
            yield os.path.normpath("/".join([place, *parts]))
        elif os.path.islink(place):
            yield (place := os.path.realpath(place))
