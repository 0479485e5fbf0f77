"""Copies of the Secrets that a deployment replaces, kept in the cluster until it has succeeded or failed.

A copy that the next run finds shows that the play was interrupted, and the change may not be in effect.
"""

import json

from .target import Object, Target

OWNER_LABEL = "sandgate.dev/site-keys-of"
COPY_LABEL = "sandgate.dev/previous-value"
SUFFIX = "-previous"


def secret_manifest(release: str, name: str, secret_type: str, data: dict[str, str]) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "labels": {OWNER_LABEL: release}},
        "type": secret_type,
        "data": data,
    }


def copies(target: Target) -> dict[str, Object]:
    """By the name of the Secret that each is a copy of."""
    found = json.loads(target.kubectl("get", "secrets", _selector(target), "--output=json"))["items"]
    return {copy["metadata"]["name"].removesuffix(SUFFIX): copy for copy in found}


def keep(target: Target, live: Object) -> None:
    copy = _renamed(target, live, live["metadata"]["name"] + SUFFIX)
    copy["metadata"]["labels"][COPY_LABEL] = "true"
    target.kubectl("create", "--filename=-", stdin=json.dumps(copy))


def restore(target: Target) -> None:
    for name, copy in copies(target).items():
        target.kubectl("replace", "--filename=-", stdin=json.dumps(_renamed(target, copy, name)))


def discard(target: Target) -> None:
    target.kubectl("delete", "secrets", _selector(target))


def _renamed(target: Target, secret: Object, name: str) -> Object:
    return secret_manifest(target.release, name, secret["type"], secret.get("data", {}))


def _selector(target: Target) -> str:
    return f"--selector={OWNER_LABEL}={target.release},{COPY_LABEL}"
