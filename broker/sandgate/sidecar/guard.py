"""Finds arguments that point at what the CLI must not be told to touch."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

_PART = re.compile(r"""[^=,@:"'<>\n]+""")
_PATH_MAX = 4096


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _possible_paths(text: str) -> Iterator[str]:
    """Any flag of any release might take a path, alone or inside a value."""
    attached = text[2:] if re.match(r"-\w", text) else ""
    for part in chain((text, attached), (match[0] for match in _PART.finditer(text.replace("\\/", "/")))):
        if "/" in part and len(part) < _PATH_MAX and "\0" not in part:
            yield part.strip().rstrip("\\")


def _readings(path: str, cwd: str, rooted: bool) -> set[str]:
    paths = {"/" + path.lstrip("/")} if rooted or path.startswith("/") else set()
    if ".." in path and not path.startswith("/"):
        paths.add(f"{cwd}/{path}")
    # The CLI may drop `..` before it follows links, or after.
    return paths | set(map(os.path.normpath, paths))


def points_into(texts: Iterable[str], folders: Sequence[str], cwd: str, rooted: bool = False) -> bool:
    """Whether a path in `texts` leads into one of `folders`. `rooted` also reads relative paths from /."""
    paths = (path for text in texts if "/" in text for path in _possible_paths(text))
    places = (
        place for path in paths for reading in _readings(path, cwd, rooted) for place in _steps(reading)
    )
    return any(within(place, folder) for place in places for folder in folders)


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
