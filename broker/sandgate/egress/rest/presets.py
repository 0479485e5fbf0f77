"""Reads presets.toml."""

import tomllib
from dataclasses import dataclass, field
from importlib.resources import files


@dataclass(frozen=True)
class Preset:
    read: list[str]
    read_words: str
    write: list[str] = field(default_factory=list)
    write_words: str = ""
    unconfined: list[str] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)
    any: list[str] = field(default_factory=list)
    username: str | None = None
    git_user: str | None = None
    refuse: dict[str, str] | None = None
    never: str | None = None
    hide: list[str] = field(default_factory=list)


PRESETS = {
    name: Preset(**fields)
    for name, fields in tomllib.loads(files(__package__).joinpath("presets.toml").read_text()).items()
}
READ_ONLY = Preset(read=["GET /**"], read_words="GET and HEAD, with no WebSocket")
NOTHING = Preset(read=[], read_words="")
