"""Reads MCP requests and replies: tools and sessions."""
