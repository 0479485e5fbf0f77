"""The bodies of control requests, and what makes them valid."""

import ipaddress
import re
from codecs import BOM_UTF8
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from sandgate.contract.hosts import HostRules, RuleError
from sandgate.egress.state.errors import RequestError

MAX_RULES = 10_000
MAX_TTL_SECONDS = 366 * 86_400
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


Name = Annotated[str, Field(min_length=1, max_length=512)]
Names = Annotated[list[Name], Field(max_length=MAX_RULES, fail_fast=True)]
Seconds = Annotated[float, Field(gt=0, le=MAX_TTL_SECONDS)]
Address = Annotated[str, Field(pattern=r"^[0-9A-Fa-f:.]{2,45}$"), AfterValidator(canonical_address)]
Instance = Annotated[str, Field(pattern=r"^[ -~]{0,253}$")]
Limit = Annotated[int, Field(ge=0, lt=2**62)]


class Body(BaseModel):
    # A misspelt limit must not pass as "no limit".
    model_config = ConfigDict(extra="forbid", strict=True)

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body.removeprefix(BOM_UTF8))
        except ValidationError as error:
            problems = (
                f"{'.'.join(map(str, problem['loc'])) or 'body'}: {problem['msg']}"
                for problem in error.errors()[:5]
            )
            raise RequestError("; ".join(problems)) from None


class Policy(Body):
    allow_egress_hosts: Names = []
    ttl_seconds: Seconds = 3600
    llm: Names = []
    mcp: Names = []
    llm_models: Names | None = None
    mcp_tools: dict[Name, Names] | None = None
    requests_per_minute: Limit | None = None
    max_total_tokens: Limit | None = None
    instance: Instance | None = None
    client_address: Address | None = None
    address_ttl_seconds: Seconds | None = None

    def check(self, llm_routes: Collection[str], mcp_routes: Collection[str]) -> None:
        check_rules("allow_egress_hosts", self.allow_egress_hosts)
        check_routes("llm", self.llm, llm_routes)
        check_routes("mcp", self.mcp, mcp_routes)
        check_routes("mcp_tools", self.mcp_tools or (), mcp_routes)

    def document(self) -> str:
        """The stored form. The instance and the address change on their own, so they have columns."""
        return self.model_dump_json(exclude={"instance", "client_address"}, exclude_none=True)


class Widening(Body):
    add_egress_hosts: Names


@dataclass(slots=True)  # thousands come in one request, and a model each takes far more memory
class Renewal:
    task_id: Annotated[str, Field(pattern=f"^{TASK_ID.pattern}$")]
    instance: Instance | None = None
    client_address: Address | None = None


class Renewals(Body):
    tasks: Annotated[list[Renewal], Field(fail_fast=True)]
    ttl_seconds: Seconds = 3600
    address_ttl_seconds: Seconds | None = None


def check_rules(field: str, rules: list[str]) -> None:
    try:
        HostRules(rules)
    except RuleError as error:
        raise RequestError(f"{field}: {error}") from None


def check_routes(field: str, wanted: Collection[str], known: Collection[str]) -> None:
    for route in wanted:
        if route not in known:
            choices = ", ".join(sorted(known)) or "none"
            raise RequestError(f"{field}: no route is named {route!r} (configured: {choices})")


def widened(document: str, rules: list[str]) -> str:
    policy = Policy.model_validate_json(document)
    policy.allow_egress_hosts = list(dict.fromkeys([*policy.allow_egress_hosts, *rules]))
    if len(policy.allow_egress_hosts) > MAX_RULES:
        raise RequestError(f"add_egress_hosts: a policy holds at most {MAX_RULES} rules")
    return policy.document()
