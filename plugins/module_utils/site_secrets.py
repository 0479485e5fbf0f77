"""Changes the Secrets that hold the site's keys, in step with the release.

A copy of each replaced Secret stays in the cluster until the release has succeeded or failed. One that the
next run finds shows that the play was interrupted, and that the change may not be in effect.
"""

import json
from collections.abc import Container, Mapping
from contextlib import suppress

from .programs import Failure
from .target import Object, Target

OWNER_LABEL = "sandgate.dev/site-keys-of"
COPY_LABEL = "sandgate.dev/previous-value"
COPY_SUFFIX = "-previous"
PULL_SECRET = "kubernetes.io/dockerconfigjson"

type Kept = Mapping[str, Container[str]]  # by Secret, the entries that a kept revision of the release needs


def manifest(release: str, name: str, secret_type: str, data: dict[str, str]) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "labels": {OWNER_LABEL: release}},
        "type": secret_type,
        "data": data,
    }


def begin(
    target: Target, wanted: list[Object], keep: Kept, copied: Container[str], dry_run: bool
) -> dict[str, str]:
    """Returns `create`, `replace` or `delete` for each Secret that differs."""
    verbs: dict[str, str] = {}
    stored = _stored(target, wanted)
    try:
        for secret in wanted:
            name = secret["metadata"]["name"]
            live = stored.get(name)
            live_data = live.get("data", {}) if live else {}
            if live and _is_unwanted_login(secret):
                verbs[name] = "delete"
            if not secret["data"] or live_data == _settled(secret, live_data, keep)["data"]:
                continue
            if not dry_run:
                if live:
                    _keep_copy(target, live, exists=name in copied)
                # Removed entries stay for now: Helm cannot roll back to pods that lack them.
                _write(target, secret | {"data": live_data | secret["data"]}, exists=bool(live))
            verbs[name] = "replace" if live else "create"
    except Failure:
        if not dry_run:
            with suppress(Failure):
                restore(target, [name for name, verb in verbs.items() if verb == "replace"])
        raise
    return verbs


def settle(target: Target, wanted: list[Object], keep: Kept) -> None:
    replaced, stored = copies(target), _stored(target, wanted)
    for secret in wanted:
        name = secret["metadata"]["name"]
        if name in stored and _is_unwanted_login(secret):
            target.kubectl("delete", "secret", name)
        elif name in replaced and secret["data"]:
            _write(target, _settled(secret, stored[name].get("data", {}), keep), exists=True)
    discard_copies(target)


def restore(target: Target, names: list[str]) -> None:
    """Only those named: an interrupted run's new key may have been in use since, and the old one retired."""
    for name, copy in copies(target).items():
        if name in names:
            _write(target, _renamed(target, copy, name), exists=True)


def copies(target: Target) -> dict[str, Object]:
    """By the name of the Secret that each is a copy of."""
    found = json.loads(target.kubectl("get", "secrets", _copy_selector(target), "--output=json"))["items"]
    return {copy["metadata"]["name"].removesuffix(COPY_SUFFIX): copy for copy in found}


def discard_copies(target: Target) -> None:
    target.kubectl("delete", "secrets", _copy_selector(target))


def _stored(target: Target, wanted: list[Object]) -> dict[str, Object]:
    names = [secret["metadata"]["name"] for secret in wanted]
    found = json.loads(
        target.kubectl("get", "secrets", "--ignore-not-found", "--output=json", *names) or "{}"
    )
    return {secret["metadata"]["name"]: secret for secret in found.get("items", ())}


def _settled(secret: Object, live_data: dict[str, str], keep: Kept) -> Object:
    needed = {key: value for key, value in live_data.items() if key in keep[secret["metadata"]["name"]]}
    return secret | {"data": needed | secret["data"]}


def _is_unwanted_login(secret: Object) -> bool:
    """Pods start without their pull secret, so no rollback needs it, and it may be a login that can push."""
    return secret["type"] == PULL_SECRET and not secret["data"]


def _keep_copy(target: Target, live: Object, *, exists: bool) -> None:
    copy = _renamed(target, live, live["metadata"]["name"] + COPY_SUFFIX)
    copy["metadata"]["labels"][COPY_LABEL] = "true"
    _write(target, copy, exists=exists)


def _write(target: Target, secret: Object, *, exists: bool) -> None:
    target.kubectl("replace" if exists else "create", "--filename=-", stdin=json.dumps(secret))


def _renamed(target: Target, secret: Object, name: str) -> Object:
    return manifest(target.release, name, secret["type"], secret.get("data", {}))


def _copy_selector(target: Target) -> str:
    return f"--selector={OWNER_LABEL}={target.release},{COPY_LABEL}"
