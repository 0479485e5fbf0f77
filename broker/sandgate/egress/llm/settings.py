"""The settings of an LLM route."""

import re
from typing import Any, Self

from pydantic import field_validator, model_validator

from sandgate.egress.keys.settings import RouteSettings
from sandgate.egress.llm.presets import PRESETS, PresetName
from sandgate.egress.rules.paths import PathRules, rule_pattern

_VERSION = re.compile(r"/v\d\w*(?=/)")


class LlmSettings(RouteSettings):
    preset: PresetName | None = None
    allow_paths: tuple[str, ...] = ()
    allow_provider_fetch: bool = False

    @property
    def paths(self) -> list[str]:
        """The preset's, but for those that a rule with `!` takes away, and the operator's own."""
        removed = {path for rule in self.allow_paths for path in self._removed_by(rule)}
        kept = [path for path in PRESETS[self.preset].paths if path not in removed]
        return kept + [rule for rule in self.allow_paths if not rule.startswith("!")]

    def _removed_by(self, rule: str) -> list[str]:
        """In every version, or `/v1/responses` would be a way around `!/responses`."""
        if not rule.startswith("!"):
            return []
        removes = PathRules([_VERSION.sub("", rule[1:])]).allow
        return [path for path in PRESETS[self.preset].paths if removes(*_VERSION.sub("", path).split())]

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        preset = next(
            (found for name, found in PRESETS.items() if name == given.get("preset")), PRESETS[None]
        )
        defaults = {"header": preset.header} | ({"upstream": preset.upstream} if preset.upstream else {})
        return defaults | given

    @field_validator("allow_paths")
    @classmethod
    def _are_rules(cls, rules: tuple[str, ...]) -> tuple[str, ...]:
        for rule in rules:
            rule_pattern(rule.removeprefix("!"))
        return rules

    @model_validator(mode="after")
    def _removals_remove(self) -> Self:
        for rule in self.allow_paths:
            if rule.startswith("!") and not self._removed_by(rule):
                raise ValueError(f"{rule!r} matches none of the preset's paths")
        return self

    @model_validator(mode="after")
    def _provider_has_a_key(self) -> Self:
        if not (self.key_file or self.per_user) and self.upstream == PRESETS[self.preset].upstream:
            raise ValueError(f"key_file is needed for {self.preset}")
        return self
