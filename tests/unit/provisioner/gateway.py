"""Requests as DeerFlow's Gateway sends them, and the pods that they lead to."""

import json
from copy import deepcopy

from sandgate.provisioner.manifests import build_pod
from sandgate.provisioner.mounts import plan_mounts
from sandgate.provisioner.request import CreateRequest
from sandgate.provisioner.settings import Settings

BASE = "/app/backend/.deer-flow"
LARK = "/mnt/integrations/lark-cli"
EGRESS_SERVICE = {
    "spec": {
        "clusterIP": "10.96.0.9",
        "ports": [{"name": "proxy", "port": 8080}, {"name": "canary", "port": 8082}],
    }
}


def mount(source, target, base=BASE):
    return {"host_path": f"{base}/{source}", "container_path": target, "read_only": False}


def gateway_mounts(user="ann", base=BASE):
    home = f"users/{user}"
    return [
        mount(f"{home}/threads/thread/acp-workspace", "/mnt/acp-workspace", base),
        mount(f"{home}/skills_view/custom", "/mnt/skills/custom", base),
        mount(f"{home}/skills_view/integrations", "/mnt/skills/integrations", base),
        *(
            mount(f"{home}/integrations/lark-cli/{name}", f"{LARK}/{name}", base)
            for name in ("config", "config/locks", "data")
        ),
        mount("integrations/lark-cli/sandbox-cli", f"{LARK}/runtime", base),
    ]


def request(**fields):
    body = {"sandbox_id": "abc123", "thread_id": "thread", "user_id": "ann", **fields}
    return CreateRequest.parse(json.dumps(body).encode())


def settings_of(manifests):
    return Settings.model_validate(manifests.config("provisioner"))


def assemble(manifests, **fields):
    settings = settings_of(manifests)
    wanted = request(**{"extra_mounts": gateway_mounts(base=settings.storage.gateway_path), **fields})
    template = deepcopy(manifests.pod_template)
    template["metadata"]["uid"] = "set-by-the-api-server"
    return build_pod(template, wanted, plan_mounts(wanted, settings.storage), settings, EGRESS_SERVICE)
