import asyncio
from collections.abc import Awaitable
from typing import Any


async def all_settled(*steps: Awaitable[Any]) -> list[Any]:
    """Like gather, but raises only when every step is over, so that no step outruns the clean-up."""
    results = await asyncio.gather(*steps, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results
