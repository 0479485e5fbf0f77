"""Finds the paths in a command's arguments and documents, and puts others in their place."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sandgate.sidecar.profile import FileFlag, Profile, Words, may_take_value

Replace = Callable[[str], str]

_FORMS = {
    "path": re.compile(r"\A(.+)\Z", re.S),
    "field": re.compile(r"\A(?:[^=]+=)?(.+)\Z", re.S),
    "list": re.compile(r"([^,\s](?:[^,]*[^,\s])?)"),
    "at": re.compile(r"\A\s*+@(?!@)\s*+([^\n]*\S)\s*\Z"),
    "route": re.compile(r"=dir:(.+)\Z", re.S),
}
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://")
_NOT_LOCAL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:|//")
_IMAGE = re.compile(r"""<img\s(?:[^<>]*?\s)??src\s*+=\s*+["']([^"'<>]++)["']""", re.I)
_JSON_STRING = re.compile(r'("(?:[^"\\]++|\\.)*+"?)(\s*+:)?', re.S)
_PATH_KEYS = ("path", "file_path")


class FlagValue(NamedTuple):
    index: int  # type: ignore[assignment]
    prefix: str
    value: str
    flag: FileFlag


def flag_values(arguments: Sequence[str], words: Words, profile: Profile) -> Iterator[FlagValue]:
    """The values of the flags that may name files, as `--flag V`, `--flag=V`, `-o V` or `-oV`."""
    positions = iter(range(len(arguments)))
    for index in positions:
        argument = arguments[index]
        if not argument.startswith("-"):
            continue
        may_be_value = index and may_take_value(arguments[index - 1])
        if argument == "--" and not may_be_value:
            return
        if argument in profile.flags["text"] and not may_be_value:
            next(positions, None)
        name = argument.partition("=")[0] if argument.startswith("--") else argument[:2]
        if not (flag := profile.file_flag(name, words)):
            continue
        if argument != name:
            start = len(name) + (argument[len(name)] == "=")
            yield FlagValue(index, argument[:start], argument[start:], flag)
        elif index + 1 < len(arguments) and not arguments[index + 1].startswith("--"):
            yield FlagValue(next(positions), "", arguments[index + 1], flag)


def document_sources(arguments: Sequence[str], words: Words, profile: Profile) -> set[str]:
    """Each path, or "-", from which the CLI could read a document, however it parses the arguments."""
    sources = set()
    for argument, following in zip(arguments, (*arguments[1:], ""), strict=False):
        name, equals, value = argument.partition("=")
        if (flag := profile.file_flag(name, words)) and flag.embeds:
            value = value if equals else following
            if flag.form != "at" or value.lstrip().startswith("@") or value == "-":
                sources |= {value, value.strip().removeprefix("@").strip()}
    return sources - {""}


def _substitute(pattern: re.Pattern[str], text: str, replace: Replace) -> str:
    def one(match: re.Match[str]) -> str:
        return text[match.start() : match.start(1)] + replace(match[1]) + text[match.end(1) : match.end()]

    return pattern.sub(one, text)


def replace_in_value(value: str, form: str, replace: Replace) -> str:
    return _substitute(
        _FORMS[form], value, lambda path: path if path == "-" or _URL.match(path) else replace(path)
    )


def replace_in_document(text: str, image_prefix: str, replace: Replace) -> str:
    """Handles markup with <img> tags, and JSON with path keys or markup in its strings."""

    def image(source: str) -> str:
        path = source.strip().removeprefix(image_prefix)
        if not path or not source.strip().startswith(image_prefix) or _NOT_LOCAL.match(path):
            return source
        return source.replace(path, replace(path), 1)

    if not re.match(r'\ufeff?\s*+(\{\s*+"|\[\s*+[{"])', text):
        return _substitute(_IMAGE, text, image)
    key = ""

    def string(match: re.Match[str]) -> str:
        nonlocal key
        try:
            old = json.loads(match[1])
        except ValueError:
            return match[0]
        if match[2]:
            key = old.lower()
            return match[0]
        new = replace(old) if old and key in _PATH_KEYS else _substitute(_IMAGE, old, image)
        key = ""
        return match[0] if new == old else json.dumps(new)

    return _JSON_STRING.sub(string, text)
