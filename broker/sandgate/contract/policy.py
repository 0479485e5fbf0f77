"""What a task may do: the fields that a create request, the provisioner and the egress broker share."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from sandgate.contract.hosts import normalise_rule

MAX_RULES = 10_000
MAX_TTL_SECONDS = 366 * 86_400


def _checked_rule(rule: str) -> str:
    normalise_rule(rule)
    return rule


Name = Annotated[str, Field(min_length=1, max_length=512)]
Names = Annotated[list[Name], Field(max_length=MAX_RULES, fail_fast=True)]
HostRule = Annotated[Name, AfterValidator(_checked_rule)]
HostRuleList = Annotated[list[HostRule], Field(max_length=MAX_RULES, fail_fast=True)]
Seconds = Annotated[float, Field(gt=0, le=MAX_TTL_SECONDS)]
Limit = Annotated[int, Field(ge=0, lt=2**62)]
# It can stand in the path of a key's file, and in a command that a message suggests.
User = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-][A-Za-z0-9._@+-]{0,254}$")]


class Grants(BaseModel):
    """Running pods carry a digest of these fields, in this order."""

    # A misspelt limit must not pass as no limit.
    model_config = ConfigDict(extra="forbid")

    allow_egress_hosts: HostRuleList = []
    ttl_seconds: Seconds | None = None
    llm: Names = []
    mcp: Names = []
    llm_models: Names | None = None
    mcp_tools: dict[Name, Names] | None = None
    requests_per_minute: Limit | None = None
    max_total_tokens: Limit | None = None
    credentials: Names = []


def problems(error: ValidationError) -> str:
    """The first few, each after the name of its field."""
    return "; ".join(
        f"{'.'.join(map(str, problem['loc'])) or 'body'}: {problem['msg'].removeprefix('Value error, ')}"
        for problem in error.errors()[:5]
    )
