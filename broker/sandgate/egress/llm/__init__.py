"""Reads LLM requests and replies: models, fetches and tokens."""
