"""Loads lark.toml."""

import tomllib
from pathlib import Path
from typing import Any


class Profile:
    def __init__(self) -> None:
        data = tomllib.loads(Path(__file__).with_name("lark.toml").read_text())
        self.commands: dict[str, Any] = data["commands"]
        self.flags: dict[str, Any] = data["flags"]
        self.environment: dict[str, Any] = data["environment"]
        self.credentials: dict[str, Any] = data["credentials"]
