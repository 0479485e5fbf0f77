"""The settings that all routes have, as the egress broker's configuration file gives them."""

import ipaddress
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from sandgate.egress.rules.paths import stays_below_base

RouteName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$")]


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class RouteSettings(BaseModel):
    # An upstream may have been written with a password in it, which an error must not repeat.
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    upstream: str
    header: str = Field("Authorization", pattern=r"^[A-Za-z0-9_-]+$")
    prefix: str | None = Field(None, pattern=r"^[ -~]*$")
    key_file: Path | None = None
    ca_file: Path | None = None
    allow_plain_http: bool = False

    @property
    def key_prefix(self) -> str:
        if self.prefix is not None:
            return self.prefix
        return "Bearer " if self.header.lower() == "authorization" else ""

    @field_validator("prefix")
    @classmethod
    def _scheme_is_followed_by_a_space(cls, prefix: str | None) -> str | None:
        """YAML drops the space of an unquoted `Bearer `."""
        return f"{prefix} " if prefix and prefix.lower() in ("bearer", "basic", "token") else prefix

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
