"""The settings of a credential with the `aws` preset. This module does not import botocore."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from sandgate.contract.policy import HostRule
from sandgate.egress.keys.settings import CredentialSettings

BUCKET = r"[A-Za-z0-9][A-Za-z0-9._-]{1,254}"
_UNUSED = ("allow", "header", "prefix", "username", "query_parameter", "oauth2")


class AwsSettings(CredentialSettings):
    preset: Literal["aws"]
    hosts: tuple[HostRule, ...] = Field(("*.amazonaws.com",), min_length=1)
    services: tuple[Annotated[str, Field(pattern=r"^[a-z0-9-]+$")], ...] = Field(("s3",), min_length=1)
    # An empty list must not pass as no limit.
    buckets: tuple[Annotated[str, Field(pattern=f"^{BUCKET}$")], ...] | None = Field(None, min_length=1)
    region: str = Field("us-east-1", pattern=r"^[a-z0-9-]+$")

    @field_validator("buckets", mode="before")
    @classmethod
    def _star_is_no_limit(cls, given: object) -> object:
        if given is None:
            raise ValueError("name some, or write ['*']")
        return None if given in (["*"], ("*",)) else given

    @model_validator(mode="after")
    def _every_setting_counts(self) -> Self:
        for name in _UNUSED:
            if name in self.model_fields_set:
                raise ValueError(f"{name} would have no effect with the aws preset")
        if self.buckets and "s3" not in self.services:
            raise ValueError("buckets would have no effect without s3 in services")
        # Even a read carries data out, to the access log of a stranger's bucket.
        is_shared = self.access == "write" or any(".amazonaws.com" in host.lower() for host in self.hosts)
        if is_shared and "s3" in self.services and "buckets" not in self.model_fields_set:
            raise ValueError("s3 needs buckets, or an agent could send data to anyone's; ['*'] allows that")
        return self
