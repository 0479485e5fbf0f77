"""Loads lark.toml."""

import tomllib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from sandgate.shim import wire

Words = tuple[str, ...]


def may_take_value(argument: str) -> bool:
    """Whether this is a flag that may take the next argument."""
    return argument.startswith("-") and "=" not in argument


def fits(words: Words, patterns: list[str]) -> bool:
    return any(fnmatchcase(" ".join(words), pattern) for pattern in patterns)


@dataclass(frozen=True)
class FileFlag:
    names: list[str]
    commands: list[str] | None = None
    form: str = "path"
    purpose: str = wire.INPUT
    embeds: bool = False
    image_prefix: str = ""


class Profile:
    def __init__(self) -> None:
        data = tomllib.loads(Path(__file__).with_name("lark.toml").read_text())
        self.commands: dict[str, Any] = data["commands"]
        self.flags: dict[str, Any] = data["flags"]
        self.environment: dict[str, Any] = data["environment"]
        self.credentials: dict[str, Any] = data["credentials"]
        self.save_here: list[str] = data["files"]["save_here"]
        self.overwriting: list[str] = data["files"]["overwriting"]
        self._file_flags: dict[str, list[FileFlag]] = {}
        for entry in data["files"]["flags"]:
            for name in entry["names"]:
                self._file_flags.setdefault(name, []).append(FileFlag(**entry))

    def file_flag(self, name: str, words: Words) -> FileFlag | None:
        candidates = self._file_flags.get(name, ())
        return next((flag for flag in candidates if not flag.commands or fits(words, flag.commands)), None)
