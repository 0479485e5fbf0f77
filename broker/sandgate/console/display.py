"""Output for a terminal. Hosts, models and reasons can come from a sandbox, so nothing is printed raw."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from rich.cells import cell_len


def printable(value: object) -> str:
    """Control characters, direction marks and the like are shown as escapes."""
    text = "-" if value is None or value == "" else str(value)
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def line(cells: Iterable[object], widths: Sequence[int]) -> str:
    texts = map(printable, cells)
    padded = (text + " " * (width - cell_len(text)) for text, width in zip(texts, widths, strict=True))
    return "  ".join(padded).rstrip()


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Never cut or wrapped: a host name must survive being copied into `sandgate policy allow`."""
    widths = [max(cell_len(printable(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        print(line(row, widths))


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def warn(message: object) -> None:
    print(f"sandgate: {printable(message)}", file=sys.stderr)


def target(host: str | None, port: int | None) -> str | None:
    if not host or not port:
        return host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def age(since: str, now: datetime) -> str:
    seconds = max(int((now - datetime.fromisoformat(since)).total_seconds()), 0)
    for unit, length in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"
