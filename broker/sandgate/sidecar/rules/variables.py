"""Picks the few variables of the sandbox that reach the CLI."""

import re
from collections.abc import Collection, Mapping

from sandgate.sidecar.errors import Refused

_LOCALE = re.compile(r"LANG|LANGUAGE|LC_[A-Z]+")
# A name or a POSIX rule. A path would have the CLI open a file of the sidecar.
_ZONE = re.compile(r"(?:[A-Za-z<][\w+\-/:,<>]*(?:\.\d[\w+\-/:,]*)*)?", re.ASCII)


def _zone_name(text: str) -> str:
    return text.removeprefix(":").rpartition("zoneinfo/")[2]


def cli_variables(
    own: Mapping[str, str], sandbox: Mapping[str, str], local_zone: str, passed: Collection[str]
) -> dict[str, str]:
    """The sidecar's `own` variables, and over them those of the `sandbox` that count."""
    chosen = {
        name: value
        for name, value in sandbox.items()
        if name in passed or (_LOCALE.fullmatch(name) and "/" not in value)
    }
    if chosen.get("LC_CTYPE") == "C.UTF-8":  # the shim's Python sets it where the caller has no locale
        del chosen["LC_CTYPE"]
    if (zone := _zone_name(sandbox.get("TZ", "/etc/localtime"))) != "/etc/localtime":
        if not _ZONE.fullmatch(zone):
            raise Refused(
                "TZ is not a zone", "TZ must name a time zone in broker mode, as in TZ=Asia/Shanghai"
            )
        chosen["TZ"] = zone
    elif "TZ" not in own and local_zone and _ZONE.fullmatch(zone := _zone_name(local_zone)):
        chosen["TZ"] = zone
    return {**own, **chosen}
