"""The `lark-cli` of the sandbox. Python 3.8 or later; each import is paid for at every call."""

# The part of the wire format that the shortest calls need. The rest is in wire.py.
ACCEPTED = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: sandgate\r\n\r\n"
EXIT = 3
