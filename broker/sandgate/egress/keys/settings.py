"""The settings that routes and credentials share, as the egress broker's configuration file gives them."""

import ipaddress
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from sandgate.contract.policy import HostRule
from sandgate.egress.keys.minting.calls import Caller
from sandgate.egress.keys.minting.issuer import Issuer
from sandgate.egress.keys.minting.oauth2 import OAuth2
from sandgate.egress.keys.minting.settings import OAuth2Settings
from sandgate.egress.rules.paths import stays_below_base
from sandgate.egress.rules.request_rules import checked_rule

RouteName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$")]


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class AuthoritySettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    cert_file: Path
    key_file: Path


class KeySettings(BaseModel):
    # An upstream may have been written with a password in it, which an error must not repeat.
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    header: str = Field("Authorization", pattern=r"^[A-Za-z0-9_-]+$")
    prefix: str | None = Field(None, pattern=r"^[ -~]*$")
    username: str | None = Field(None, pattern=r"^[!-9;-~]+$")
    query_parameter: str | None = Field(None, pattern=r"^[A-Za-z0-9_.-]+$")
    key_file: Path | None = None
    per_user: bool = False
    oauth2: OAuth2Settings | None = None
    ca_file: Path | None = None
    allow_plain_http: bool = False

    @property
    def key_prefix(self) -> str:
        if self.prefix is not None:
            return self.prefix
        return "Bearer " if self.header.lower() == "authorization" else ""

    @property
    def token_url(self) -> str | None:
        """Where the key is traded for a token, if it is."""
        return self.oauth2.token_url if self.oauth2 else None

    def issuer(self, caller: Caller) -> Issuer:
        assert self.oauth2
        return OAuth2(self.oauth2, caller)

    @field_validator("prefix")
    @classmethod
    def _scheme_is_followed_by_a_space(cls, prefix: str | None) -> str | None:
        """YAML drops the space of an unquoted `Bearer `."""
        return f"{prefix} " if prefix and prefix.lower() in ("bearer", "basic", "token") else prefix

    @model_validator(mode="after")
    def _has_one_key(self) -> Self:
        if self.per_user and self.key_file:
            raise ValueError("give per_user or key_file, not both; {user} in key_file gives each user a file")
        if self.username and self.query_parameter:
            raise ValueError("give username or query_parameter, not both")
        return self

    @model_validator(mode="after")
    def _can_mint_safely(self) -> Self:
        if self.token_url:
            url = urlsplit(self.token_url)
            if not (self.key_file or self.per_user):
                raise ValueError("minting a token needs a key: give key_file or per_user")
            if url.scheme == "http" and not self.allow_plain_http and not _is_loopback(url.hostname or ""):
                raise ValueError(
                    "an http:// provider shows the key to the network; use https or allow_plain_http"
                )
        return self


class CredentialSettings(KeySettings):
    preset: str | None = None
    hosts: tuple[HostRule, ...] = Field(min_length=1)
    allow: tuple[Annotated[str, AfterValidator(checked_rule)], ...] | None = None
    access: Literal["read", "write"] = "read"


class RouteSettings(KeySettings):
    upstream: str

    @model_validator(mode="after")
    def _upstream_is_safe_for_a_key(self) -> Self:
        url = urlsplit(self.upstream)
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("upstream must be a URL such as https://llm.example.com/v1")
        if "@" in url.netloc:
            raise ValueError("upstream must not hold a user or password; put the key in key_file")
        if url.fragment or not stays_below_base(url.path) or not all("!" <= c <= "~" for c in url.query):
            raise ValueError("upstream must have a plain path: no '..', '//', '%', '#' or space")
        if url.scheme == "http" and not self.allow_plain_http and not _is_loopback(url.hostname):
            raise ValueError(
                "an http:// upstream shows the key to the network; use https or allow_plain_http"
            )
        return self
