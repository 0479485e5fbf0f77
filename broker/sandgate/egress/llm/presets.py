"""What each provider's route looks like unless the operator says otherwise."""

from dataclasses import dataclass
from typing import Literal

PresetName = Literal["openai", "anthropic", "deepseek", "dashscope", "openai-compatible"]


@dataclass(frozen=True)
class Preset:
    upstream: str | None
    header: str
    paths: tuple[str, ...]


def _with_and_without_version(*rules: str) -> tuple[str, ...]:
    """Base URLs differ in whether they end in /v1."""
    return rules + tuple(rule.replace(" /", " /v1/") for rule in rules)


_MODELS = ("GET /models", "GET /models/*")
_OPENAI = _with_and_without_version(
    *_MODELS,
    "POST /chat/completions",
    "POST /completions",
    "POST /embeddings",
    "POST /moderations",
    "POST /responses",
    "POST /responses/compact",
    "POST /responses/input_tokens",
)
_DEEPSEEK = (*_OPENAI, "POST /beta/completions", "POST /beta/chat/completions")
_ANTHROPIC = _with_and_without_version(*_MODELS, "POST /messages", "POST /messages/count_tokens")

PRESETS: dict[PresetName | None, Preset] = {
    "openai": Preset("https://api.openai.com/v1", "Authorization", _OPENAI),
    "anthropic": Preset("https://api.anthropic.com", "x-api-key", _ANTHROPIC),
    "deepseek": Preset("https://api.deepseek.com", "Authorization", _DEEPSEEK),
    "dashscope": Preset("https://dashscope.aliyuncs.com/compatible-mode/v1", "Authorization", _OPENAI),
    "openai-compatible": Preset(None, "Authorization", _OPENAI),
    None: Preset(None, "Authorization", _OPENAI + _ANTHROPIC),
}
