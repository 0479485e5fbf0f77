"""Turns site variables into chart values, and finds those that are misspelt."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ansible.errors import AnsibleFilterError


def with_route_keys(values: Mapping[str, Any], routes: Iterable[str], secret: str) -> dict[str, Any]:
    """Points each named route at its entry in the Secret."""
    egress = dict(values.get("egress", {}))
    for route in routes:
        kinds = [kind for kind in ("llm", "mcp") if route in egress.get(kind, {})]
        if len(kinds) != 1:
            raise AnsibleFilterError(
                f"sandgate_route_keys.{route} must name one route under sandgate_values.egress.llm or .mcp, "
                f"and names {len(kinds)}"
            )
        settings = {**(egress[kinds[0]][route] or {}), "keySecret": {"name": secret, "key": route}}
        egress[kinds[0]] = {**egress[kinds[0]], route: settings}
    return {**values, "egress": egress}


def without_blanks(values: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out what is empty, so that the chart's default applies."""
    pruned = {
        key: without_blanks(value) if isinstance(value, Mapping) else value for key, value in values.items()
    }
    return {key: value for key, value in pruned.items() if value}


def misspelt(names: Iterable[str], specs: Iterable[Mapping[str, Any]]) -> list[str]:
    known = [name for spec in specs for name in spec["argument_specs"]["main"]["options"]]
    return [
        name + "".join(f" (did you mean {close}?)" for close in difflib.get_close_matches(name, known, n=1))
        for name in sorted(set(names) - set(known))
    ]


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {function.__name__: function for function in (with_route_keys, without_blanks, misspelt)}
