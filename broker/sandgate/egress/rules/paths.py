"""Which paths below a route's base may be called."""

import re
from collections.abc import Iterable

# No percent sign, backslash or semicolon: servers disagree about what those mean in a path. The two
# escapes that remain are how the SDKs write the colon and the at sign of a model's name.
_SEGMENT = r"(?!\.+(?:/|\Z))(?:[A-Za-z0-9._~:@=+,-]++|%3[Aa]|%40)++"
# The SDKs also escape the slash of `vendor/model`.
_MODEL_LOOKUP = rf"(?:/v1)?/models/(?!.*\.\.){_SEGMENT}(?:%2[Ff]{_SEGMENT})+"
_PLAIN_PATH = re.compile(rf"(?:/{_SEGMENT})*/?|{_MODEL_LOOKUP}")
_RULE = re.compile(r"(?:(GET|HEAD|POST|PUT|PATCH|DELETE) +)?/?([A-Za-z0-9._~:@=+,*/-]+)")


def stays_below_base(path: str) -> bool:
    """Whether every server would read `path` as the segments that it shows."""
    return _PLAIN_PATH.fullmatch(path) is not None


def rule_pattern(rule: str) -> str:
    """Turns `[METHOD] /path` into a pattern over `METHOD /path`."""
    parts = _RULE.fullmatch(rule.strip())
    if parts is None or not stays_below_base("/" + parts[2].replace("*", "x")):
        raise ValueError(f"{rule!r} is not a path rule; write one like 'POST /files' or '/batches/**'")
    if "**" in parts[2].removesuffix("**"):
        raise ValueError(f"{rule!r} may have '**' only at its end")
    path = re.escape(parts[2]).replace(r"\*\*", ".*").replace(r"\*", "[^/]+")
    return f"{parts[1] or '(?:GET|HEAD|POST|PUT|PATCH|DELETE)'} /{path}"


class PathRules:
    def __init__(self, rules: Iterable[str]) -> None:
        self._pattern = re.compile("|".join(rule_pattern(rule) for rule in rules) or "(?!)")

    def allow(self, method: str, path: str) -> bool:
        return self._pattern.fullmatch(f"{method} {path}") is not None
