"""The body of a create request."""

import hashlib
from codecs import BOM_UTF8
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sandgate.provisioner.errors import ApiError

# Short enough for the name of the sandbox's Service, which is one DNS label.
SANDBOX_ID = r"^[a-z0-9]([a-z0-9-]{0,44}[a-z0-9])?$"
FolderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$", max_length=255)]
AbsolutePath = Annotated[str, Field(pattern=r"^/[^\x00-\x1f]*$", max_length=1024)]
Count = Annotated[int, Field(ge=0, lt=2**62)]


class BrokerPolicy(BaseModel):
    """What a caller may put in a task's policy. The egress broker judges the rules themselves."""

    # A misspelt limit must not pass as no limit, and the address and instance are not the caller's to set.
    model_config = ConfigDict(extra="forbid", frozen=True)

    allow_egress_hosts: list[str] = []
    ttl_seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    llm: list[str] = []
    mcp: list[str] = []
    llm_models: list[str] | None = None
    mcp_tools: dict[str, list[str]] | None = None
    requests_per_minute: Count | None = None
    max_total_tokens: Count | None = None

    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:32]


class ExtraMount(BaseModel):
    host_path: AbsolutePath
    container_path: AbsolutePath


class CreateRequest(BaseModel):
    """Other fields are accepted and have no say: `read_only`, for one, follows from the folder."""

    sandbox_id: Annotated[str, Field(pattern=SANDBOX_ID)]
    thread_id: FolderName | None = None
    user_id: FolderName = "default"
    extra_mounts: Annotated[list[ExtraMount], Field(max_length=10)] | None = None
    skills_container_path: AbsolutePath = "/mnt/skills"
    max_shell_sessions: Annotated[int, Field(ge=1, le=100_000)] | None = None
    provision_lark_cli_broker: bool = False
    broker_policy: BrokerPolicy | None = None

    @property
    def thread(self) -> str:
        return self.thread_id or self.sandbox_id

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body.removeprefix(BOM_UTF8))
        except ValidationError as error:
            raise ApiError(422, problems(error)) from None


def problems(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, problem['loc'])) or 'body'}: {problem['msg']}" for problem in error.errors()[:5]
    )
