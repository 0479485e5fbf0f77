"""How much of the store one source's audit records may take, so that none can fill it for the others."""

from time import monotonic


class Allowance:
    """Each source may take `size` bytes at once, and `size` more in every `seconds`."""

    def __init__(self, size: int, seconds: float) -> None:
        self._seconds = seconds
        self._seconds_per_byte = seconds / size
        self._repaid_at: dict[str, float] = {}

    def spend(self, source: str, size: int) -> None:
        start = max(self._repaid_at.get(source, 0), monotonic())
        self._repaid_at[source] = start + size * self._seconds_per_byte

    def used_up(self, source: str) -> bool:
        return self._repaid_at.get(source, 0) > monotonic() + self._seconds

    def forget_repaid(self) -> None:
        now = monotonic()
        self._repaid_at = {source: time for source, time in self._repaid_at.items() if time > now}
