"""The settings file, which the chart renders. Defaults are the chart's, so there are none here."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from sandgate.contract.policy import Grants, HostRuleList

LarkMode = Literal["broker", "direct", "disabled"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Storage(Section):
    gateway_path: str
    sub_path: str
    skills_claim: bool


class Credential(Section):
    """What a credential's placeholders depend on."""

    preset: str | None = None
    hosts: list[str] = []
    base_path: str = ""
    allow_plain_http: bool = False
    region: str | None = None
    namespaces: list[str] = []


class Egress(Section):
    service: str
    policy_lease_seconds: int
    address_lease_seconds: int
    lark_hosts: HostRuleList
    default_policy: Grants
    credentials: dict[str, Credential] = {}
    llm_presets: dict[str, str]
    mcp_transports: dict[str, str] = {}


class Settings(Section):
    edition: str | None = None  # the pod template names the one in force
    namespace: str
    release: str
    pod_template: str
    lark_mode: LarkMode
    service_type: Literal["ClusterIP", "NodePort"]
    max_sandboxes: int
    max_sandboxes_per_user: int
    max_age_seconds: int
    reap_interval_seconds: float
    start_wait_seconds: float
    storage: Storage
    egress: Egress | None = None

    def pod_name(self, sandbox_id: str) -> str:
        return f"{self.pod_template}-{sandbox_id}"
