"""Gives the CLI the sandbox's files, and the sandbox what the CLI wrote."""
