"""Reads a request's JSON so that no upstream can read it differently."""

import json
from collections.abc import Set
from typing import Any, NoReturn

from sandgate.egress.routes.refusal import JSON_RPC_PARSE_ERROR, Refusal, quoted

MAX_VALUES = 1_000_000


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise ValueError("an object has the same key twice")
    return members


def _not_a_number(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_constant=_not_a_number)


def parse_document(body: bytes) -> Any:
    if len(body) > MAX_VALUES and sum(map(body.count, (b",", b"[", b"{"))) > MAX_VALUES:
        raise Refusal(413, f"the body has more than {MAX_VALUES:,} commas and brackets")
    try:
        return _DECODER.decode(body.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        detail = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
        raise Refusal(400, "the body is not valid JSON", detail, rpc_code=JSON_RPC_PARSE_ERROR) from None


def refuse_other_case(members: dict[str, Any], checked_keys: Set[str]) -> None:
    """Servers written in Go or C# take `Model` for `model`."""
    for key in members:
        if key not in checked_keys and key.casefold() in checked_keys:
            raise Refusal(400, "the body has an ambiguous key", f"write {quoted(key)} in lower case")


def as_list(value: Any) -> list[Any]:
    """Some servers take a lone value where a list is due."""
    return value if isinstance(value, list) else [] if value is None else [value]


def serialise(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()
