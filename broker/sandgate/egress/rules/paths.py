"""Which paths below a route's base may be called."""

import re
from collections.abc import Iterable

# No percent sign, backslash or semicolon: servers disagree about what those mean in a path. The two
# escapes that remain are how the SDKs write the colon and the at sign of a model's name.
_SLASH = "%2[Ff]"  # as in `vendor%2Fmodel`, an ARN or `@scope%2fname`; a server may take it for a real one
_SEGMENT = rf"(?!\.+(?:/|{_SLASH}|\Z))(?:[A-Za-z0-9._~:@=+,-]++|%3[Aa]|%40)++"
_PLAIN_PATH = re.compile(rf"(?:/{_SEGMENT}(?:{_SLASH}{_SEGMENT})*+)*+/?")
_RULE = re.compile(r"(?:(GET|HEAD|POST|PUT|PATCH|DELETE) +)?/?((?:[A-Za-z0-9._~:@=+,*/-]|%2[Ff])+)")
_RULE_PARTS = re.compile(rf"\*\*|(?:(?<=/model/)|(?<=/models/))(?P<model>\*)|{_SLASH}|.")
_PATTERNS = {"**": ".*", "*": rf"(?:(?!{_SLASH})[^/])+", "%2F": _SLASH, ":": "(?::|%3[Aa])", "@": "(?:@|%40)"}


def stays_below_base(path: str) -> bool:
    """Whether no server would read `path` as leading anywhere but down."""
    return _PLAIN_PATH.fullmatch(path) is not None


def rule_pattern(rule: str) -> str:
    """Turns `[METHOD] /path` into a pattern over `METHOD /path`.

    `*` matches an escaped slash only in a model's name, or `/files/*` could reach `/files/a/content`.
    """
    parts = _RULE.fullmatch(rule.strip())
    if parts is None or not stays_below_base("/" + parts[2].replace("*", "x")):
        raise ValueError(f"{rule!r} is not a path rule; write one like 'POST /files' or '/batches/**'")
    if "**" in parts[2].removesuffix("**"):
        raise ValueError(f"{rule!r} may have '**' only at its end")
    path = _RULE_PARTS.sub(_part_pattern, "/" + parts[2])
    return f"{parts[1] or '(?:GET|HEAD|POST|PUT|PATCH|DELETE)'} {path}"


def _part_pattern(part: re.Match[str]) -> str:
    return "[^/]+" if part["model"] else _PATTERNS.get(part[0].upper()) or re.escape(part[0])


class PathRules:
    def __init__(self, rules: Iterable[str]) -> None:
        self._pattern = re.compile("|".join(rule_pattern(rule) for rule in rules) or "(?!)")

    def allow(self, method: str, path: str) -> bool:
        return self._pattern.fullmatch(f"{method} {path}") is not None
