"""Addresses that a provider would contact for the sandbox. They would be a way around the allowlist."""

import re

from sandgate.contract.hosts import HostError, HostRules, split_authority
from sandgate.egress.routes.reach import Reach
from sandgate.egress.routes.refusal import Refusal, quoted

_URL = re.compile(r"http(s?)://([^/?#]*)(?:[/?#].*)?", re.IGNORECASE | re.DOTALL)


def _is_allowed(address: str, hosts: HostRules) -> bool:
    url = _URL.fullmatch(address)
    if url is None:
        return False
    try:
        host, port = split_authority(url[2])
    except HostError:
        return False
    return hosts.allows(host, port or (443 if url[1] else 80))


def check_fetches(reach: Reach, hosts: HostRules) -> None:
    if reach.any_host:
        raise Refusal(
            403,
            "the provider's fetch tool could reach any host",
            "give it allowed_domains, or ask an operator to set allow_provider_fetch on the route",
        )
    for address in reach.addresses:
        if not _is_allowed(address, hosts):
            raise Refusal(
                403,
                "the provider would contact a host that the task may not",
                f"{quoted(address)}; send the content itself, or ask an operator to allow the host",
            )
