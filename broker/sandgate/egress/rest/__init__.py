"""Credentials for any HTTP API, git's included. Their requests go upstream as they were sent."""
