"""Runs in a sandbox's pod, and asks the egress broker on behalf of clients that use no proxy."""
