"""The egress broker: a sandbox's only way out."""
