"""The settings of a credential."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from sandgate.egress.keys.minting.calls import Caller
from sandgate.egress.keys.minting.issuer import Issuer
from sandgate.egress.keys.minting.settings import GithubAppSettings
from sandgate.egress.keys.settings import CredentialSettings
from sandgate.egress.rest.presets import NOTHING, PRESETS, READ_ONLY, Preset

_NAME = r"(?:[A-Za-z0-9_*][A-Za-z0-9._*-]*|\.[A-Za-z0-9_*][A-Za-z0-9._*-]*)"


def _without_suffix(repository: str) -> str:
    if "**" in repository:
        raise ValueError("write one '*' for each level, as in group/*/*")
    return repository.removesuffix(".git")


Repository = Annotated[str, Field(pattern=rf"^{_NAME}(?:/{_NAME})+$"), AfterValidator(_without_suffix)]
Branch = Annotated[str, Field(pattern=r"^(?:\*?[A-Za-z0-9._/@+-])*\*{0,2}$", min_length=1)]
Namespace = Annotated[str, Field(pattern=r"^(?:[a-z0-9-]+\*?|\*)[a-z0-9-]*$")]


class RestSettings(CredentialSettings):
    preset: Literal["github", "gitlab", "gitea", "pypi", "npm", "kubernetes"] | None = None
    base_path: str = Field("", pattern=r"^(?:/[A-Za-z0-9_~+@-][A-Za-z0-9._~+@-]*)*/?$")
    # An empty list must not pass as no limit.
    repositories: tuple[Repository, ...] | None = Field(None, min_length=1)
    namespaces: tuple[Namespace, ...] | None = Field(None, min_length=1)
    push_branches: tuple[Branch, ...] = ("agent/**",)
    github_app: GithubAppSettings | None = None

    @property
    def rules(self) -> Preset:
        return PRESETS[self.preset] if self.preset else READ_ONLY if self.allow is None else NOTHING

    @property
    def token_url(self) -> str | None:
        return self.github_app.api_url if self.github_app else super().token_url

    def issuer(self, caller: Caller) -> Issuer:
        if not self.github_app:
            return super().issuer(caller)
        from sandgate.egress.keys.minting.github_app import GithubApp  # spares other brokers its libraries

        return GithubApp(self.github_app, self.repositories or (), self.access == "write", caller)

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: Any) -> Any:
        preset = PRESETS.get(str(given.get("preset"))) if isinstance(given, dict) else None
        if preset is None:
            return given
        defaults: dict[str, object] = {"hosts": preset.hosts} if preset.hosts else {}
        if preset.username and not given.keys() & {"header", "prefix", "query_parameter"}:
            defaults["username"] = preset.username
        return defaults | given

    @model_validator(mode="after")
    def _every_limit_counts(self) -> Self:
        is_code_host = bool(self.rules.git_user)
        needs = {
            "repositories": is_code_host,
            "push_branches": is_code_host and self.access == "write",
            "namespaces": self.preset == "kubernetes",
            "github_app": self.preset == "github" and not self.oauth2,
            "access": self.preset,
            "base_path": self.preset,
        }
        for name, counts in needs.items():
            if name in self.model_fields_set and not counts:
                raise ValueError(f"{name} would have no effect with this preset and access")
        for name in ("repositories", "namespaces"):
            if needs[name] and self.access == "write" and not getattr(self, name):
                raise ValueError(f"access: write needs {name}, or an agent could write to anyone's")
        # The rules let an app use GraphQL, because its token itself is limited.
        names = [repository.partition("/")[2] for repository in self.repositories or ()]
        if self.github_app and any("*" in name and name != "*" for name in names):
            raise ValueError("with github_app, write owner/name or owner/*: a token takes no other pattern")
        if any(branch.startswith("refs/") for branch in self.push_branches):
            raise ValueError("push_branches are names of branches, such as agent/**, with no refs/heads/")
        return self
