"""Sockets, and the accounts that share the process's time and memory among them. Knows no HTTP."""
