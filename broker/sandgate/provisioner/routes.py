"""The variables and files that lead unmodified LLM and MCP clients to the egress broker."""

import json

from sandgate.contract.policy import Grants
from sandgate.provisioner.settings import Egress

# The kubelet expands these, so the token stays out of the pod's spec.
BROKER = "http://$(SANDGATE_EGRESS_ADDRESS)"
TOKEN = "$(SANDGATE_TASK_TOKEN)"
OPENAI_COMPATIBLE = ("openai-compatible", "deepseek", "dashscope")
# The variables for a route's URL and for its key, where they are not PREFIX_BASE_URL and PREFIX_API_KEY.
OWN_NAMES = {
    "GEMINI": (["GOOGLE_GEMINI_BASE_URL"], "GEMINI_API_KEY"),
    "AZURE": (["AZURE_OPENAI_ENDPOINT"], "AZURE_OPENAI_API_KEY"),
    # botocore sends a key only over HTTPS, so it takes the real URL, which the broker opens.
    "BEDROCK": (["ANTHROPIC_BEDROCK_BASE_URL"], "AWS_BEARER_TOKEN_BEDROCK"),
}
# Codex reads no variable for a provider's URL. A user's own configuration wins over this one.
CODEX_FILE, CODEX_PATH = "codex.toml", "/etc/codex/config.toml"
CODEX_SETTINGS = """model_provider = "sandgate"

[model_providers.sandgate]
name = "Sandgate"
base_url = "http://{broker}/llm/{route}"
env_key = "OPENAI_API_KEY"
"""


def route_files(policy: Grants, egress: Egress, broker: str) -> dict[str, str]:
    route = providers(policy.llm, egress.llm_presets).get("OPENAI")
    return {CODEX_FILE: CODEX_SETTINGS.format(broker=broker, route=route)} if route else {}


def route_variables(policy: Grants, egress: Egress) -> dict[str, str]:
    urls = {route: f"{BROKER}/llm/{route}" for route in policy.llm}
    variables = {"SANDGATE_LLM_ROUTES": json.dumps(urls)} if urls else {}
    for prefix, route in providers(policy.llm, egress.llm_presets).items():
        # The makers' SDKs read _BASE_URL; LangChain and LiteLLM read _API_BASE.
        usual_names = [f"{prefix}_BASE_URL", f"{prefix}_API_BASE"], f"{prefix}_API_KEY"
        url_names, key_name = OWN_NAMES.get(prefix, usual_names)
        variables |= dict.fromkeys(url_names, urls[route]) | {key_name: TOKEN}
    if policy.mcp:
        servers = {
            route: {
                "type": egress.mcp_transports[route],
                "url": f"{BROKER}/mcp/{route}",
                "headers": {"Authorization": f"Bearer {TOKEN}"},
            }
            for route in policy.mcp
        }
        variables["SANDGATE_MCP_SERVERS"] = json.dumps({"mcpServers": servers})
    return variables


def providers(routes: list[str], presets: dict[str, str]) -> dict[str, str]:
    """The route behind each variable prefix: the first of that preset, and for OPENAI else any that fits."""
    chosen: dict[str, str] = {}
    for route in routes:
        if presets[route] not in ("openai-compatible", "none"):
            chosen.setdefault(presets[route].upper(), route)
    for preset in OPENAI_COMPATIBLE:
        for route in routes:
            if presets[route] == preset:
                chosen.setdefault("OPENAI", route)
    return chosen
