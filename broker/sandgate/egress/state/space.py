"""How full the store is of audit records, and what that leaves for each task."""

from sandgate.egress.state.store import records
from sandgate.egress.state.store.database import Database

TASK_BYTES_A_DAY = 256 << 20  # compressed
LEAST_BYTES_A_DAY = 16 << 10


class Space:
    """Measured from the records themselves, so that it is right whichever replica or release wrote them."""

    def __init__(self, max_bytes: int | None, task_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.stored_bytes = 0
        self.full = False
        self._task_bytes = task_bytes
        self._by_block: dict[int, int] = {}

    @property
    def allowance(self) -> int:
        """It falls with the square of what is free: fifty floods in a row leave a quarter of the store."""
        if self.max_bytes is None:
            return self._task_bytes
        free = max(self.max_bytes - self.stored_bytes, 0)
        return min(self._task_bytes, max(free * free // self.max_bytes // 16, LEAST_BYTES_A_DAY))

    async def measure(self, database: Database) -> None:
        """Records are added at one end and removed at the other, so only the ends are measured again."""
        blocks = await database.read.run(records.blocks)
        newest = max(self._by_block, default=0)
        sizes = self._by_block = {block: size for block, size in self._by_block.items() if block in blocks}
        for block in blocks:
            if block == blocks[0] or block >= newest or block not in sizes:
                sizes[block] = await database.read.run(records.block_bytes, block)
        self.stored_bytes = sum(sizes.values())
        self.full = self.max_bytes is not None and self.stored_bytes >= self.max_bytes
