"""LLM and MCP routes: requests that leave with a key that the sandbox never sees."""

from sandgate.egress.routes.dispatch import Routes

__all__ = ["Routes"]
