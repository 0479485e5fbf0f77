"""Runs lark-cli for the sandbox, beside the credentials that the sandbox must not see."""
