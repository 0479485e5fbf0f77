"""The port that operators talk to: the API, health and metrics."""
