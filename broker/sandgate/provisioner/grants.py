"""What a sandbox's tasks are granted, from its request and the operator's settings."""

import hashlib
import json
from collections import defaultdict

from sandgate.contract.connector import SIDECAR_SUFFIX
from sandgate.contract.policy import Grants
from sandgate.provisioner import sandbox as keys
from sandgate.provisioner.sandbox import Sandbox
from sandgate.provisioner.settings import Egress

# Those of the operator's host lists that a sandbox follows, by the name of the chart's value.
type HostLists = dict[str, list[str]]
ALLOW_HOSTS, LARK_HOSTS = "egress.allowHosts", "lark.hosts"


def digest(grants: Grants) -> str:
    """Pods from before there were credentials carry a digest without that field."""
    fields = grants.model_dump_json(exclude=None if grants.credentials else {"credentials"})
    return hashlib.sha256(fields.encode()).hexdigest()[:32]


def within_limits(wanted: Grants, operator: Grants) -> Grants:
    """A request can narrow the operator's caps, and never drop or raise one."""
    capped = wanted.model_copy(deep=True)
    for field in ("requests_per_minute", "max_total_tokens"):
        caps = [cap for grants in (wanted, operator) if (cap := getattr(grants, field)) is not None]
        setattr(capped, field, min(caps, default=None))
    if (models := operator.llm_models) is not None:
        capped.llm_models = [
            each for each in models if wanted.llm_models is None or each in wanted.llm_models
        ]
    return capped


def host_lists(egress: Egress, *, default_policy: bool) -> HostLists:
    own = {ALLOW_HOSTS: egress.default_policy.allow_egress_hosts} if default_policy else {}
    return own | {LARK_HOSTS: egress.lark_hosts}


def hosts_by_task(lists: HostLists, sandbox_id: str, lark_mode: str) -> dict[str, list[str]]:
    lark_task = {"broker": sandbox_id + SIDECAR_SUFFIX, "direct": sandbox_id}.get(lark_mode)
    hosts: dict[str, list[str]] = defaultdict(list)
    for name, rules in lists.items():
        if task := lark_task if name == LARK_HOSTS else sandbox_id:
            hosts[task] += rules
    return hosts


def granted_lists(sandbox: Sandbox, egress: Egress) -> HostLists:
    """A pod with no record of them has today's lists, if its policy is today's default."""
    if record := sandbox.annotations.get(keys.HOST_LISTS):
        return dict(json.loads(record))
    # Such a pod is older than credentials too.
    default = egress.default_policy.model_copy(update={"credentials": []})
    is_default = sandbox.annotations.get(keys.POLICY_DIGEST) == digest(default)
    return host_lists(egress, default_policy=is_default)


def compact(document: object) -> str:
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False)


def policy_annotations(
    sandbox_id: str, user: str, wanted: Grants | None, lark_mode: str, egress: Egress
) -> dict[str, str]:
    """All that another replica needs to register the pod's tasks."""
    grants = within_limits(wanted or egress.default_policy, egress.default_policy)
    policies = {sandbox_id: grants.model_dump(exclude_none=True, exclude={"ttl_seconds"})}
    lists = host_lists(egress, default_policy=wanted is None)
    for task, hosts in hosts_by_task({LARK_HOSTS: egress.lark_hosts}, sandbox_id, lark_mode).items():
        policies.setdefault(task, {"allow_egress_hosts": []})["allow_egress_hosts"] += hosts
    lifetime = {keys.LIFETIME: str(grants.ttl_seconds)} if grants.ttl_seconds else {}
    by_default = dict.fromkeys(() if wanted else grants.credentials, True)
    followed = {keys.DEFAULT_CREDENTIALS: compact(by_default)} if by_default else {}
    return {
        **lifetime,
        **followed,
        keys.POLICIES: compact({task: policy | {"user": user} for task, policy in policies.items()}),
        keys.POLICY_DIGEST: digest(wanted or egress.default_policy),
        keys.HOST_LISTS: compact(lists),
        keys.LEASE: str(egress.policy_lease_seconds),
    }
