"""The bodies of control requests, and what makes them valid."""

import ipaddress
import re
from codecs import BOM_UTF8
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from sandgate.contract.hosts import normalise_rule
from sandgate.contract.policy import MAX_RULES, Grants, HostRuleList, Names, Seconds, User, problems
from sandgate.egress.state.errors import RequestError
from sandgate.egress.state.tasks import ROUTE_FIELDS

TASK_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,252}")


def canonical_address(address: str) -> str:
    """One spelling per address; a dual-stack listener reports IPv4 peers as ::ffff:a.b.c.d."""
    parsed = ipaddress.ip_address(address)
    return str(getattr(parsed, "ipv4_mapped", None) or parsed)


def checked_task_id(task_id: str) -> str:
    if not TASK_ID.fullmatch(task_id):
        raise RequestError(
            f"task id {task_id[:300]!r} must be 1 to 253 letters, digits, '_', '.' or '-', "
            "and not start with '.' or '-'"
        )
    return task_id


Address = Annotated[str, Field(pattern=r"^[0-9A-Fa-f:.]{2,45}$"), AfterValidator(canonical_address)]
Instance = Annotated[str, Field(pattern=r"^[ -~]{0,253}$")]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body.removeprefix(BOM_UTF8))
        except ValidationError as error:
            raise RequestError(problems(error)) from None


class Policy(Grants, Body):
    ttl_seconds: Seconds = 3600
    user: User | None = None
    instance: Instance | None = None
    client_address: Address | None = None
    address_ttl_seconds: Seconds | None = None

    def check(self, routes: Collection[tuple[str, str]]) -> None:
        for kind, field in (*ROUTE_FIELDS.items(), ("mcp", "mcp_tools")):
            check_routes(field, getattr(self, field) or (), [name for of, name in routes if of == kind])

    def document(self) -> str:
        """The stored form. The instance and the address change on their own, so they have columns."""
        unused = set() if self.credentials else {"credentials"}  # a rollback must be able to read it
        return self.model_dump_json(exclude={"instance", "client_address", *unused}, exclude_none=True)


class HostChange(Body):
    add_egress_hosts: HostRuleList = []
    remove_egress_hosts: HostRuleList = []
    add_credentials: Names = []
    remove_credentials: Names = []


@dataclass(slots=True)  # thousands come in one request, and a model each takes far more memory
class Renewal:
    task_id: Annotated[str, Field(pattern=f"^{TASK_ID.pattern}$")]
    instance: Instance | None = None
    client_address: Address | None = None
    lifetime_seconds: Seconds | None = None  # from the task's creation; no renewal reaches past it


class Renewals(Body):
    tasks: Annotated[list[Renewal], Field(fail_fast=True)]
    ttl_seconds: Seconds = 3600
    address_ttl_seconds: Seconds | None = None


def check_routes(field: str, wanted: Collection[str], known: Collection[str]) -> None:
    for route in wanted:
        if route not in known:
            choices = ", ".join(sorted(known)) or "none"
            raise RequestError(f"{field}: no route is named {route!r} (configured: {choices})")


def with_hosts_changed(document: str, change: HostChange) -> str:
    policy = Policy.model_validate_json(document)
    removed = set(map(normalise_rule, change.remove_egress_hosts))
    kept = [rule for rule in policy.allow_egress_hosts if normalise_rule(rule) not in removed]
    policy.allow_egress_hosts = list(dict.fromkeys([*kept, *change.add_egress_hosts]))
    if len(policy.allow_egress_hosts) > MAX_RULES:
        raise RequestError(f"add_egress_hosts: a policy holds at most {MAX_RULES} rules")
    still_granted = [name for name in policy.credentials if name not in change.remove_credentials]
    policy.credentials = list(dict.fromkeys([*still_granted, *change.add_credentials]))
    return policy.document()
