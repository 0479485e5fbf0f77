"""The init step of a sandbox pod. Standard library only, and few imports: every create waits for it."""
