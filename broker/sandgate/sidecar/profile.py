"""Loads lark.toml."""

import os
import tomllib
from typing import Any


class Profile:
    def __init__(self) -> None:
        with open(os.path.join(os.path.dirname(__file__), "lark.toml"), "rb") as file:
            data = tomllib.load(file)
        self.commands: dict[str, Any] = data["commands"]
        self.flags: dict[str, Any] = data["flags"]
        self.environment: dict[str, Any] = data["environment"]
        self.credentials: dict[str, Any] = data["credentials"]
