"""Starts, confines, feeds and stops the CLI."""
