"""The ways a call can end early."""


class Rejected(Exception):
    """Answered with an HTTP error."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class Refused(Exception):
    """The command is not allowed. `reason` is for the audit line, and holds no argument."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class TransferFailed(Exception):
    """A file could not pass. The text is shown to the caller."""


class ShimSilent(Exception):
    """The shim went away, broke the protocol, or did not answer in time."""
