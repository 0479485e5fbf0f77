"""Policies and audit records in SQLite or PostgreSQL. Each function takes a connection in a transaction."""
