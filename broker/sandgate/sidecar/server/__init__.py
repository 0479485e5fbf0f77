"""Takes requests, and leads each call from its decision to its audit line."""
