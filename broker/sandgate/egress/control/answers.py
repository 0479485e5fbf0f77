"""The forms that the control API's answers take."""

from datetime import UTC, datetime

import orjson
from aiohttp import web


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def answer(body: object, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(body), status=status, content_type="application/json")


def failure(status: int, cause: str) -> web.Response:
    return answer({"error": cause}, status)
