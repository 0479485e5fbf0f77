"""What the broker keeps of botocore's models of the services: a small part of each, read at the start."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from botocore.exceptions import DataNotFoundError
from botocore.loaders import Loader

# Few models mark their read-only operations, but AWS's verbs are regular.
_READING = re.compile(r"(Batch)?(Get|List|Describe|Head|Query|Scan|Search|Lookup|Filter|Select)(?![a-z])")
_MINTING = re.compile(
    r"Assume|Presign|CreateSession$|(Token|Credentials?|Password|(Access|Api)Keys?|KeyPair|Login)(?![a-z])"
)
_SECRET_FIELD = re.compile(
    r"(secret(access)?key|(session|access|auth|authorization|refresh|bearer)token|privatekey|keymaterial)"
    r"(base64|pem|plaintext)?$|^(db)?password$",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Operation:
    name: str
    method: str
    path: re.Pattern[str]
    required: dict[str, str]  # query parameters, each with its value if that is fixed
    parameters: frozenset[str]
    headers: frozenset[str]
    header_prefixes: tuple[str, ...]
    reads: bool
    mints: bool  # its name or its answer shows that it hands out a credential

    def fits(self, method: str, path: str, query: dict[str, str]) -> bool:
        return (
            method == self.method
            and all(name in query and value in ("", query[name]) for name, value in self.required.items())
            and self.path.fullmatch(path) is not None
        )


@dataclass(frozen=True, slots=True)
class Service:
    name: str
    signing_name: str
    endpoint_prefix: str
    target_prefix: str | None
    protocols: tuple[str, ...]
    operations: dict[str, Operation]


def loader() -> Any:
    """A new one each time, since it keeps all that it has read."""
    return Loader([Loader.BUILTIN_DATA_PATH], include_default_search_paths=False)


@cache
def load_service(name: str) -> Service:
    """Raises ValueError."""
    try:
        model = loader().load_service_model(name, "service-2")
    except DataNotFoundError:
        raise ValueError(f"services: botocore has no {name!r}; use names such as s3 or dynamodb") from None
    about, shapes = model["metadata"], model["shapes"]
    secret = _shapes_with_secrets(shapes)
    return Service(
        name,
        about.get("signingName", about["endpointPrefix"]),
        about["endpointPrefix"],
        about.get("targetPrefix"),
        tuple(about.get("protocols", [about["protocol"]])),
        {name: _operation(name, each, shapes, secret) for name, each in model["operations"].items()},
    )


def _operation(name: str, model: dict[str, Any], shapes: dict[str, Any], secret: set[str]) -> Operation:
    given = shapes[model["input"]["shape"]] if "input" in model else {}

    def placed(location: str, required: bool = False) -> list[str]:
        return [
            member.get("locationName", key)
            for key, member in given.get("members", {}).items()
            if member.get("location") == location and (not required or key in given.get("required", ()))
        ]

    template, _, fixed = model["http"]["requestUri"].partition("?")
    required = dict.fromkeys(placed("querystring", required=True), "")
    required |= {key: value for key, _, value in (pair.partition("=") for pair in fixed.split("&") if pair)}
    return Operation(
        name,
        model["http"]["method"],
        _path_pattern(template),
        required,
        frozenset([*required, *placed("querystring")]),
        frozenset(map(str.lower, placed("header"))),
        tuple(map(str.lower, placed("headers"))),
        reads=bool(model.get("readonly") or _READING.match(name)),
        mints=bool(_MINTING.search(name)) or model.get("output", {}).get("shape") in secret,
    )


def _path_pattern(template: str) -> re.Pattern[str]:
    parts = re.split(r"(\{[^}]*\})", template.removesuffix("/"))
    patterns = (".+" if "+}" in part else "[^/]+" if "{" in part else re.escape(part) for part in parts)
    return re.compile("".join(patterns) + "/?")


def _shapes_with_secrets(shapes: dict[str, Any]) -> set[str]:
    """Those that hold a credential, at any depth."""
    holders: dict[str, list[str]] = {}
    waiting = []
    for name, shape in shapes.items():
        members = shape.get("members", {})
        for inner in (*members.values(), *(shape[key] for key in ("member", "value") if key in shape)):
            holders.setdefault(inner["shape"], []).append(name)
        if any(
            _SECRET_FIELD.search(key) and shapes[each["shape"]]["type"] != "boolean"
            for key, each in members.items()
        ):
            waiting.append(name)
    found = set()
    while waiting:
        found.add(name := waiting.pop())
        waiting += holders.pop(name, [])
    return found
