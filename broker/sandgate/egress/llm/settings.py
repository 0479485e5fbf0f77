"""The settings of an LLM route."""

from typing import Any, Self

from pydantic import field_validator, model_validator

from sandgate.egress.keys.settings import RouteSettings
from sandgate.egress.llm.presets import PRESETS, PresetName
from sandgate.egress.rules.paths import rule_pattern


class LlmSettings(RouteSettings):
    preset: PresetName | None = None
    allow_paths: tuple[str, ...] = ()
    allow_provider_fetch: bool = False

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
            rule_pattern(rule)
        return rules

    @model_validator(mode="after")
    def _provider_has_a_key(self) -> Self:
        if not (self.key_file or self.per_user) and self.upstream == PRESETS[self.preset].upstream:
            raise ValueError(f"key_file is needed for {self.preset}")
        return self
