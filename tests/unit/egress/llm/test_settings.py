import pytest

from sandgate.egress.llm.presets import PRESETS
from sandgate.egress.llm.settings import LlmSettings
from sandgate.egress.mcp.settings import McpSettings
from sandgate.egress.rules.paths import PathRules


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"upstream": "http://llm.example.com"}, "allow_plain_http"),
        ({"upstream": "llm.example.com"}, "must be a URL"),
        ({"upstream": "https://user:hunter2@llm.example.com"}, "key_file"),
        ({"upstream": "https://llm.example.com/a/../b"}, "plain path"),
        ({"preset": "openai"}, "key_file is needed"),
        ({"preset": "bedrock"}, "upstream"),
        ({"upstream": "https://llm.example.com", "allow_paths": ["!POST /response"]}, "matches none"),
        ({"preset": "openai-compatible"}, "upstream"),
        ({"preset": "other", "upstream": "https://llm.example.com"}, "anthropic"),
        ({"upstream": "https://llm.example.com", "allow_paths": ["/a/../b"]}, "not a path rule"),
        ({"upstream": "https://llm.example.com", "keyfile": "/k"}, "keyfile"),
        ({"upstream": "https://llm.example.com", "header": "a\r\nb"}, "header"),
    ],
)
def test_a_bad_route_is_refused_with_its_cause(settings, cause):
    with pytest.raises(ValueError, match=cause) as refused:
        LlmSettings(**settings)
    assert "hunter2" not in str(refused.value)


def test_the_prefix_follows_the_header():
    assert LlmSettings(preset="anthropic", key_file="/k").key_prefix == ""
    assert LlmSettings(preset="deepseek", key_file="/k").key_prefix == "Bearer "
    assert McpSettings(upstream="https://mcp.example.com", prefix="Bearer").key_prefix == "Bearer "


@pytest.mark.parametrize("rule", ["!POST /responses", "!/v1/responses"])
def test_a_path_is_taken_from_a_preset_in_every_version(rule):
    rules = PathRules(LlmSettings(preset="openai", key_file="/k", allow_paths=[rule]).paths)
    assert not (rules.allow("POST", "/responses") or rules.allow("POST", "/v1/responses"))
    assert rules.allow("POST", "/chat/completions")


def test_deepseek_serves_completions_under_beta():
    rules = PathRules(PRESETS["deepseek"].paths)
    assert rules.allow("POST", "/beta/completions") and rules.allow("POST", "/beta/chat/completions")
    assert not rules.allow("GET", "/user/balance")
