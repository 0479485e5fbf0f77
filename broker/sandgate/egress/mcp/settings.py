"""The settings of an MCP route."""

from typing import Literal

from sandgate.egress.keys.settings import RouteSettings


class McpSettings(RouteSettings):
    tools: tuple[str, ...] | None = None
    transport: Literal["http", "sse"] = "http"
