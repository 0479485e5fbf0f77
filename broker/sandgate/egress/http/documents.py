"""Reads a request's JSON so that no upstream can read it differently, in steps, and in little memory."""

import json
from collections.abc import Callable, Set
from typing import Any, NoReturn

from sandgate.egress.http.outline import MAX_KEYS, LargeObject, Outliner, source_of
from sandgate.egress.http.refusal import JSON_RPC_PARSE_ERROR, Refusal, quoted
from sandgate.egress.steps import Bytes, Steps, slices

MAX_VALUES = 1_000_000
# Up to these, a document is parsed in one step of a millisecond or two.
SMALL_BYTES = 24 << 10
WHOLE_BYTES, WHOLE_VALUES = 1 << 20, 8000
BYTES_PER_VALUE = 170
_NOT_MARKS = bytes(set(range(256)) - set(b",[{"))

type Hold = Callable[[int], None]  # charges for memory that is about to be used; may raise Refusal


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise ValueError("an object has the same key twice")
    return members


def _not_a_number(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_STRICT = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_constant=_not_a_number)
_LENIENT = json.JSONDecoder()


def parse_document(body: Bytes, hold: Hold, strict: bool = True) -> Steps[Any]:
    """The large parts of a large document are left in `body`, and read when they are looked at."""
    decoder = _STRICT if strict else _LENIENT
    try:
        if len(body) > SMALL_BYTES:
            values = 0
            for piece in slices(body):
                values += len(piece.translate(None, _NOT_MARKS))
                if values > MAX_VALUES and strict:
                    raise Refusal(413, f"the body has more than {MAX_VALUES:,} commas and brackets")
                yield
            hold(min(values, MAX_KEYS) * BYTES_PER_VALUE)
            if len(body) > WHOLE_BYTES or values > WHOLE_VALUES:
                return (yield from Outliner(body, decoder).document())
            hold(2 * len(body))
        return decoder.decode(str(body, "utf-8").removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        detail = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
    raise Refusal(400, "the body is not valid JSON", detail, rpc_code=JSON_RPC_PARSE_ERROR)


def refuse_other_case(members: dict[str, Any], checked_keys: Set[str]) -> None:
    """Servers written in Go or C# take `Model` for `model`."""
    for key in members.other_cases(checked_keys) if type(members) is LargeObject else members:
        if key not in checked_keys and key.casefold() in checked_keys:
            raise Refusal(400, "the body has an ambiguous key", f"write {quoted(key)} in lower case")


def as_list(value: Any) -> list[Any]:
    """Some servers take a lone value where a list is due."""
    return value if isinstance(value, list) else [] if value is None else [value]


def serialise(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def rewrite(document: object, original: Bytes, hold: Hold) -> Steps[Bytes]:
    """Serialises a changed copy of what was parsed from `original`."""
    try:
        if len(original) <= SMALL_BYTES:
            return serialise(document)
        hold(len(original))
        yield from _write(document, text := bytearray())
    except RecursionError:
        raise Refusal(400, "the body is not valid JSON", "it is nested too deeply") from None
    return text


def _write(value: object, text: bytearray) -> Steps[None]:
    if source := source_of(value):
        for piece in slices(source):
            text += piece
            yield
    elif isinstance(value, dict) and value:
        for index, key in enumerate(value):
            text += b"%b%b:" % (b"," if index else b"{", serialise(key))
            yield from _write(value[key], text)
        text += b"}"
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            text += b"," if index else b"["
            yield from _write(item, text)
        text += b"]"
    else:
        text += serialise(value)
        yield
