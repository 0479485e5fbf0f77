"""Host names, their one normalisation, and the rules that a policy lists."""

import re
import socket
import zlib
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from ipaddress import IPv6Address
from typing import Any

import idna

DEFAULT_PORTS = (80, 443)
MAX_NAME_LENGTH = 253

# Underscores are not legal in host names, but real ones have them.
_NAME = re.compile(r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_AUTHORITY = re.compile(r"(\[[^\]]*\]|[^:\[\]]*)(?::([0-9]{1,5}))?")

# Tried on a rule before it is parsed. The chart tries them too, so they keep to the syntax that Go shares.
RULE_FAULTS = {
    r"/": "write a host such as example.com or example.com:8443, not a URL, path or range",
    r"^\*$|^\*[^.]|.\*": "a wildcard is a leading '*.' before a domain, as in *.example.com",
    r"^[^\[]*:.*:": "write an IPv6 address in brackets",
    r"[\x00-\x24&-\x29+,;-@\\^`{-\x7f]|^(\*\.)?([.:]|$)|\.\.": "not a valid host name",
    r":([0-9]*[^0-9\]:][^\]]*|0*|[0-9]{6,}|[7-9][0-9]{4})$": "a port is a number between 1 and 65535",
}
_ANY_FAULT = re.compile("|".join(RULE_FAULTS))
PUBLIC_SUFFIX_FAULT = "anyone can own a name under it; name a domain, as in *.example.com"


class HostError(ValueError):
    """The text is not a host, or not a host and a port."""


class RuleError(ValueError):
    """A host rule that cannot be right."""


def normalise_host(text: str) -> str:
    """Lower case, IDNA, no trailing dot; an address in its canonical spelling, with no brackets.

    Raises HostError, a ValueError.
    """
    if len(text) > MAX_NAME_LENGTH + 1:
        raise HostError(f"a host name has at most {MAX_NAME_LENGTH} characters")
    if ":" in text:
        return _normalise_ipv6(text)
    if not text.isascii():
        try:
            text = idna.encode(text, uts46=True).decode()
        except UnicodeError as error:
            raise HostError(f"not a valid international host name ({error})") from None
    name = text.lower().removesuffix(".")
    if len(name) > MAX_NAME_LENGTH or not _NAME.fullmatch(name):
        raise HostError("not a valid host name")
    if not _NUMBER.fullmatch(name.rpartition(".")[2]):
        return name
    # Resolvers read 2130706433, 0x7f.1 and 0177.0.0.1 as addresses, so we must too.
    try:
        return socket.inet_ntoa(socket.inet_aton(name))
    except OSError:
        raise HostError("not a valid IPv4 address") from None


def _normalise_ipv6(text: str) -> str:
    try:
        address = IPv6Address(text[1:-1] if text[0] == "[" and text[-1] == "]" else text)
    except ValueError:
        raise HostError("not a valid host name or IPv6 address") from None
    if address.scope_id:
        raise HostError("an IPv6 address cannot have a zone here")
    return str(address.ipv4_mapped or address)


def is_address(host: str) -> bool:
    """Whether a normalised host is an IP literal."""
    return ":" in host or host.rpartition(".")[2].isdigit()


def split_authority(text: str) -> tuple[str, int | None]:
    """The normalised host of `host[:port]`, and its port if it has one. Raises HostError."""
    match = _AUTHORITY.fullmatch(text)
    if not match:
        raise HostError("expected host or host:port, with an IPv6 address in brackets")
    port = int(match[2]) if match[2] else None
    if port is not None and not 0 < port < 65536:
        raise HostError("a port is between 1 and 65535")
    return normalise_host(match[1]), port


def join_authority(host: str, port: int | None = None) -> str:
    bracketed = f"[{host}]" if ":" in host else host
    return bracketed if port is None else f"{bracketed}:{port}"


def rule_for(host: str, port: int) -> str:
    """The narrowest rule that allows a normalised host on a port."""
    return join_authority(host, None if port in DEFAULT_PORTS else port)


@cache
def public_suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList

    # The list's private section would rule out *.githubusercontent.com, which operators do mean.
    return PublicSuffixList(only_icann=True)


def normalise_rule(rule: str) -> str:
    """A rule in the spelling that HostRules compares. Raises RuleError, naming the rule."""
    try:
        return _normalise_rule(rule.strip())
    except HostError as error:
        raise RuleError(f"host rule {rule[:300]!r}: {error}") from None


def _normalise_rule(rule: str) -> str:
    if _ANY_FAULT.search(rule):
        raise HostError(next(cause for pattern, cause in RULE_FAULTS.items() if re.search(pattern, rule)))
    authority = rule.removeprefix("*.")
    host, port = split_authority(authority)
    literal = is_address(host)
    if literal and not authority.startswith(("[", host)):
        raise HostError(f"this spelling of an address is ambiguous; it reads as {host}")
    if authority == rule:
        return join_authority(host, port)
    if literal:
        raise HostError("an address cannot have a wildcard")
    if public_suffixes().is_public(host):
        raise HostError(PUBLIC_SUFFIX_FAULT)
    return "*." + join_authority(host, port)


@lru_cache(maxsize=256)
def _unpacked(packed: bytes) -> str:
    return zlib.decompress(packed).decode()


class HostRules:
    """An immutable set of rules; iterating gives them normalised.

    They are one string, compressed unless it was searched lately. As sets, a million would take 150 MiB.
    """

    __slots__ = ("_packed",)

    def __init__(self, rules: Iterable[str]) -> None:
        text = " ".join(["", *dict.fromkeys(map(normalise_rule, rules)), ""])
        self._packed = zlib.compress(text.encode(), level=1)

    def __iter__(self) -> Iterator[str]:
        return iter(_unpacked(self._packed).split())

    def allows(self, host: str, port: int | None) -> bool:
        """Whether a rule covers a normalised host on a port; for None, on any port."""
        return self.deciding(host, port) is not None

    def deciding(self, host: str, port: int | None) -> str | None:
        """The narrowest such rule."""
        if (rule := self._listed(join_authority(host), port)) or is_address(host):
            return rule
        while "." in host and not rule:
            host = host.partition(".")[2]
            rule = self._listed("*." + host, port)
        return rule

    def covers(self, rule: str) -> bool:
        """Whether these allow all that another rule does."""
        normal = normalise_rule(rule)
        host, port = split_authority(normal.removeprefix("*."))
        below = "*." * normal.startswith("*.") + host  # as a name, only a wildcard at or above it matches
        return all(self.allows(below, each) for each in ((port,) if port else DEFAULT_PORTS))

    def _listed(self, pattern: str, port: int | None) -> str | None:
        text = _unpacked(self._packed)
        if (port is None or port in DEFAULT_PORTS) and f" {pattern} " in text:
            return pattern
        if port is None:
            return pattern if f" {pattern}:" in text else None
        return f"{pattern}:{port}" if f" {pattern}:{port} " in text else None
