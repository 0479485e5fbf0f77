"""The `lark-cli` of the sandbox. Python 3.8 or later; each import is paid for at every call."""
