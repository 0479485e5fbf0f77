"""Finds arguments that point at what the CLI must not be told to touch."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from sandgate.sidecar.profile import Profile, may_take_value

PATH_MAX = 4096
_PART = re.compile(r"""[^=,@:"'<>\n]+""")
# In a document, only an attribute, a JSON string or a Markdown link can name a file.
_QUOTED = re.compile(r"""(?:["'=]|\]\()\s*+@?(?:file:)?((?:[^"'=\]]++|\](?!\())++)""")
_MESSAGE_KEY = re.compile(r'"(?:content|subject|text|title)"\s*+:\s*+"')
_ESCAPE = re.compile(r"\\(?:u(?![dD][89a-fA-F])([0-9a-fA-F]{4})|([/fnrt]))")
_FLAG = re.compile(r"-[-\w]")


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _spellings(text: str) -> set[str]:
    """The text as it is, and without the JSON escapes that could hide a path."""
    return {text, _ESCAPE.sub(lambda m: chr(int(m[1], 16)) if m[1] else m[2] if m[2] == "/" else " ", text)}


def paths_in_document(text: str) -> Iterator[str]:
    for spelling in _spellings(text):
        if "/" in spelling:
            yield from (match[1] for match in _QUOTED.finditer(_MESSAGE_KEY.sub(" ", spelling)))


def paths_in_arguments(arguments: Sequence[str], profile: Profile) -> Iterator[str]:
    """Any flag of any release might take a path, alone or inside a value, unless it is known to take text."""
    text_flags, markup_flags = profile.flags["text"], profile.flags["markup"]
    for previous, argument in zip(("", *arguments), arguments, strict=False):
        if "/" not in argument and "\\" not in argument:
            continue
        flag, _, value = argument.partition("=") if _FLAG.match(argument) else (previous, "", argument)
        # In `--file --text=/x`, what looks like a flag is a value.
        may_be_value = flag != previous and may_take_value(previous)
        if (flag in text_flags or flag in markup_flags) and not may_be_value:
            if value.lstrip().startswith("@"):
                yield value.lstrip()[1:]
            if flag in markup_flags:
                yield from paths_in_document(value)
            continue
        yield from (argument, argument[2:]) if _FLAG.match(argument) else (argument,)
        yield from chain.from_iterable(map(_PART.findall, _spellings(argument)))


def _readings(path: str, cwd: str, rooted: bool) -> set[str]:
    # What comes before a `..` may have been cut off at a comma or a quote, so it can lead anywhere.
    paths = {"/" + path.lstrip("/")} if rooted or path.startswith("/") or ".." in path else set()
    if ".." in path and not path.startswith("/"):
        paths.add(f"{cwd}/{path}")
    # The CLI may drop `..` and `.` before it follows links, or after. Dropping them shortens a path.
    return {path for path in paths | set(map(os.path.normpath, paths)) if len(path) < PATH_MAX}


def points_into(texts: Iterable[str], folders: Sequence[str], cwd: str, rooted: bool = False) -> bool:
    """Whether one of `texts` leads into one of `folders`. `rooted` also reads relative paths from /."""
    paths = (text.strip().rstrip("\\") for text in texts if "/" in text)
    readings = (reading for path in paths for reading in _readings(path, cwd, rooted) if "\0" not in reading)
    return any(within(place, folder) for path in readings for place in _steps(path) for folder in folders)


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
