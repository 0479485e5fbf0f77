"""What each provider's route looks like unless the operator says otherwise."""

from dataclasses import dataclass
from typing import Literal

PresetName = Literal[
    "openai", "anthropic", "deepseek", "dashscope", "gemini", "azure", "bedrock", "openai-compatible"
]


@dataclass(frozen=True)
class Preset:
    upstream: str | None
    header: str
    paths: tuple[str, ...]


def _under(prefixes: tuple[str, ...], *rules: str) -> tuple[str, ...]:
    return tuple(rule.replace(" /", f" {prefix}/") for prefix in prefixes for rule in rules)


def _with_and_without_version(*rules: str) -> tuple[str, ...]:
    """Base URLs differ in whether they end in /v1."""
    return _under(("", "/v1"), *rules)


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
_GEMINI_METHODS = (
    "generateContent",
    "streamGenerateContent",
    "countTokens",
    "embedContent",
    "batchEmbedContents",
)
_GEMINI = (
    *_under(
        ("/v1", "/v1beta", "/v1alpha"), *_MODELS, *(f"POST /models/*:{name}" for name in _GEMINI_METHODS)
    ),
    *_under(("/v1beta/openai",), *_MODELS, "POST /chat/completions", "POST /embeddings"),
)
_AZURE = (
    *_under(("/openai",), *_OPENAI),
    *_under(("/openai/deployments/*",), "POST /chat/completions", "POST /completions", "POST /embeddings"),
)
_BEDROCK_METHODS = ("converse", "converse-stream", "invoke", "invoke-with-response-stream", "count-tokens")
_BEDROCK = (*(f"POST /model/*/{name}" for name in _BEDROCK_METHODS), "POST /openai/v1/chat/completions")

PRESETS: dict[PresetName | None, Preset] = {
    "openai": Preset("https://api.openai.com/v1", "Authorization", _OPENAI),
    "anthropic": Preset("https://api.anthropic.com", "x-api-key", _ANTHROPIC),
    "deepseek": Preset("https://api.deepseek.com", "Authorization", _DEEPSEEK),
    "dashscope": Preset("https://dashscope.aliyuncs.com/compatible-mode/v1", "Authorization", _OPENAI),
    "gemini": Preset("https://generativelanguage.googleapis.com", "x-goog-api-key", _GEMINI),
    "azure": Preset(None, "api-key", _AZURE),
    "bedrock": Preset(None, "Authorization", _BEDROCK),
    "openai-compatible": Preset(None, "Authorization", _OPENAI),
    None: Preset(None, "Authorization", _OPENAI + _ANTHROPIC),
}
