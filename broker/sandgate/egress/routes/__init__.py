"""LLM and MCP routes: requests that leave with a key that the sandbox never sees."""
