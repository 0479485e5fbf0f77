"""Methods and paths that a credential allows. A path must pass however its server may read it."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from urllib.parse import unquote_to_bytes

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
MAX_DECODINGS = 4

_RULE = re.compile(rf"(?:({'|'.join(METHODS)}) +)?/?([^\s?#;\\]*)")
_PLAIN = re.compile(r"(?:/(?!\.+(?:/|\Z))[\w.~:@=+,-]++)*+/?", re.ASCII)
# Control characters, overlong UTF-8, IIS's escapes, and escapes that were never all undone.
_UNREADABLE = re.compile(
    rb"[\x00-\x1f\x7f\xc0\xc1]|\xe0[\x80-\x9f]|\xf0[\x80-\x8f]|%(?:[uU][0-9a-fA-F]{2})?[0-9a-fA-F]{2}"
)
_DOT_SEGMENT = re.compile(r"/ *+\.[. ]*+(?:[/;?#]|\Z)")
_STAR = "(?:(?!%2F)[^/])+"
_DROPPED = re.compile(r"[?#].*|;[^/?#]*")


def _unescaped(path: str) -> bytes:
    data = path.encode("latin-1")
    for _ in range(MAX_DECODINGS):
        data = unquote_to_bytes(data)
    return data


def _by_segment(path: str) -> str:
    """As most routers read it: split first, so an escaped slash is part of a name."""
    segments = (
        unquote_to_bytes(each).decode(errors="replace") for each in path.encode("latin-1").split(b"/")
    )
    return "/".join(each.replace("%", "%25").replace("/", "%2F") for each in segments)


def decoded(path: str) -> str:
    """As WSGI servers and chains of proxies do: decode first."""
    return unicodedata.normalize("NFKC", _unescaped(path).decode(errors="replace")).replace("\\", "/")


def _trimmed(path: str) -> str:
    """As servlet containers do, and whatever parses a decoded path again."""
    return re.sub("//+", "/", _DROPPED.sub("", decoded(path)))


_READERS = (_by_segment, decoded, _trimmed)


def readings(path: str) -> Sequence[str]:
    """What servers could take `path` for; nothing if it could climb out of any folder."""
    if _PLAIN.fullmatch(path):
        return (path,) * len(_READERS)
    if _UNREADABLE.search(_unescaped(path)) or _DOT_SEGMENT.search(decoded(path)):
        return ()
    return [read(path) for read in _READERS]


def checked_rule(rule: str) -> str:
    """An operator's `[METHOD] /path`."""
    parts = _RULE.fullmatch(rule.strip())
    path = parts[2] if parts and rule.isascii() and not set(rule) & set("{}") else None
    if path is None or rule.strip().upper() in ("", *METHODS) or not readings("/" + path):
        raise ValueError(f"{rule!r} is not a path rule; write one like 'POST /issues' or 'GET /files/**'")
    if "**" in path.removesuffix("**"):
        raise ValueError(f"{rule!r} may have '**' only at its end")
    return rule


def wildcard_pattern(text: str) -> str:
    """Matches in linear time: of two stars in one segment, the first takes as little as it can, for good."""
    pattern, *literals = (re.escape(each) for each in text.removesuffix("**").split("*"))
    for index, literal in enumerate(literals, 1):
        ends_segment = "/" in literal or "%2F" in literal
        has_another = index < len(literals) or text.endswith("**")
        pattern += f"(?>{_STAR}?{literal})" if has_another and not ends_segment else _STAR + literal
    return pattern + ".*" * text.endswith("**")


def _pattern(rule: str, lists: Mapping[str, Sequence[str]], read: Callable[[str], str]) -> str:
    method, _, path = rule.strip().rpartition(" ")
    method = {"": "|".join(METHODS), "GET": "GET|HEAD"}.get(method.strip(), method.strip())
    pieces = re.split(r"\{(.*?)\}", path if path.startswith(("/", "{")) else "/" + path)
    choices = (
        [piece] if index % 2 == 0 else lists.get(piece, piece.split(","))
        for index, piece in enumerate(pieces)
    )
    groups = ("|".join(wildcard_pattern(read(choice)) for choice in each) for each in choices)
    return f"(?:{method}) " + "".join(f"(?:{group})" for group in groups)


class RequestRules:
    """A preset's rules may also have `{a,b}` for either, and `{name}` for any item of one of `lists`."""

    def __init__(
        self, rules: Iterable[str], lists: Mapping[str, Sequence[str]] = {}, ignore_case: bool = False
    ) -> None:
        rules, flags = list(rules), re.DOTALL | re.ASCII | (re.IGNORECASE if ignore_case else 0)
        self._patterns = [
            re.compile("|".join(_pattern(rule, lists, read) for rule in rules) or "(?!)", flags)
            for read in _READERS
        ]

    def allow(self, method: str, read_as: Sequence[str]) -> bool:
        for pattern, path in zip(self._patterns, read_as, strict=False):
            if not pattern.fullmatch(f"{method} {path}"):
                return False
        return bool(read_as)
