"""Keeps secrets out of what goes to the sandbox."""
