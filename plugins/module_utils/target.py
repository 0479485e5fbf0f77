"""The named cluster and release, reached through kubectl and helm."""

import json
import re
from dataclasses import dataclass
from typing import Any

import yaml
from ansible.module_utils.common.yaml import SafeLoader  # libyaml's, where there is one

from .programs import Failure, run

Object = dict[str, Any]

TARGET_OPTION = {
    "type": "dict",
    "required": True,
    "options": {
        "kubeconfig": {"type": "path", "default": ""},
        "context": {"required": True},
        "namespace": {"required": True},
        "release": {"required": True},
    },
}


def as_list(objects: list[Object]) -> str:
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})


def helm_json(output: str) -> Any:
    """With an OCI chart, Helm 4.2.1 and later print what they pulled before the answer."""
    return json.loads(re.sub(r"\A(\w+: .*\n)*", "", output))


def manifest_objects(manifest: str) -> list[Object]:
    """Those lines about the pull read as one more YAML document."""
    return [item for item in yaml.load_all(manifest, SafeLoader) if item and "kind" in item]


@dataclass
class Target:
    kubeconfig: str
    context: str
    namespace: str
    release: str

    def __post_init__(self) -> None:
        # To both tools an empty context means the current one.
        if not self.context.strip():
            raise Failure("Set sandgate_context to the cluster's context: the current one is never assumed")

    @property
    def selector(self) -> str:
        return f"app.kubernetes.io/name=sandgate,app.kubernetes.io/instance={self.release}"

    def flags(self, context_flag: str) -> list[str]:
        kubeconfig = [f"--kubeconfig={self.kubeconfig}"] if self.kubeconfig else []
        return [*kubeconfig, f"{context_flag}={self.context}", f"--namespace={self.namespace}"]

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return run("kubectl", *self.flags("--context"), *arguments, stdin=stdin)

    def helm(self, *arguments: str, stdin: str = "") -> str:
        return run("helm", *arguments, *self.flags("--kube-context"), stdin=stdin)

    def get(self, kind: str, name: str) -> Object | None:
        found = self.kubectl("get", "--ignore-not-found", "--output=json", "--", kind, name)
        return json.loads(found) if found else None

    def live_release(self) -> Object:
        try:
            live: Object = json.loads(self.helm("status", self.release, "--output=json"))
        except Failure as failure:
            if "release: not found" in str(failure):
                return {}
            raise
        return live
