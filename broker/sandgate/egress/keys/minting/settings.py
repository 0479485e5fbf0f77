"""The `oauth2` and `github_app` sections of a credential."""

from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator


def _checked_url(text: str) -> str:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or url.fragment:
        raise ValueError("must be a URL such as https://login.example.com/oauth/token")
    if "@" in url.netloc:
        raise ValueError("must not hold a user or password")
    return text


Url = Annotated[str, Field(pattern=r"^[!-~]+$"), AfterValidator(_checked_url)]


class Section(BaseModel):
    # YAML reads an id that has only digits as a number.
    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, coerce_numbers_to_str=True
    )


class OAuth2Settings(Section):
    token_url: Url
    client_id: str = Field(min_length=1)
    scope: str | None = None
    grant: Literal["client_credentials", "refresh_token"] = "client_credentials"
    client_secret_file: Path | None = None

    @model_validator(mode="after")
    def _has_one_client_secret(self) -> Self:
        if self.client_secret_file and self.grant == "client_credentials":
            raise ValueError("client_secret_file is for grant: refresh_token; here the key is the secret")
        return self


class GithubAppSettings(Section):
    app_id: str = Field(pattern=r"^[A-Za-z0-9.]+$")
    installation_id: str = Field(pattern=r"^[0-9]+$")
    api_url: Url = "https://api.github.com"
