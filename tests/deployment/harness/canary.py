"""The canary pod, and canary users whose folders it makes as DeerFlow's Gateway would."""

import json
import secrets
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from harness.release import Container, wait_for

PROGRAMS = [Path(__file__).with_name("canary_server.py"), Path(__file__).parents[2] / "standins/lark_api.py"]
CREDENTIALS = "integrations/lark-cli"
THREAD = "canary"
ROUTE = CREDENTIAL = "sandgate-canary"
# The first pull of the sandbox image takes minutes.
START_SECONDS = 600
HOPELESS = {"ErrImagePull", "ImagePullBackOff", "CrashLoopBackOff", "CreateContainerConfigError"}


def started(release, name):
    """The pod, once every container runs. Fails as soon as one cannot."""

    def running():
        pod = release.get("pod", name)
        status = pod["status"]
        for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
            waiting = container["state"].get("waiting", {})
            will_retry = "failed to sync secret cache" in waiting.get("message", "")  # on a busy node
            assert will_retry or waiting.get("reason") not in HOPELESS, f"{name} cannot start: {waiting}"
        return status["phase"] == "Running" and pod

    return wait_for(f"pod {name} to start", running, START_SECONDS)


class Canary(Container):
    def __init__(self, release, pod):
        super().__init__(release, pod["metadata"]["name"], "canary")
        self.addresses = [entry["ip"] for entry in pod["status"]["podIPs"]]
        self.host_name = f"{release.prefix}-canary.{release.namespace}.svc"
        self.rule = f"{self.host_name}:8080"
        self.url = f"http://{self.rule}"
        self.opened_rule, self.closed_rule = f"{self.host_name}:8443", f"{self.host_name}:8444"

    def seen(self):
        return json.loads(self.probe("request", url="http://127.0.0.1:8080/seen")["text"])

    def received(self, mark):
        """The requests to its API that have `mark` in their target."""
        return [request for request in self.seen()["requests"] if mark in request["target"]]


def manifests(release, name):
    sandbox = release.template["spec"]
    provisioner = release.get("deployment", f"{release.prefix}-provisioner")["spec"]["template"]["spec"]
    # A sandbox's own labels, such as those that keep it out of a mesh, but none that selectors rely on.
    labels = release.template["metadata"]["labels"].items()
    labels = {key: value for key, value in labels if not key.startswith("app.kubernetes.io/")}
    metadata = {"name": name, "labels": labels | release.labels("canary")}
    placement = ("nodeSelector", "tolerations", "affinity", "imagePullSecrets", "securityContext")
    uid, gid = release.storage_owner
    container = {
        **{key: provisioner["containers"][0][key] for key in ("image", "imagePullPolicy")},
        "name": "canary",
        "command": ["python3", "-B", "/canary/canary_server.py"],
        "resources": sandbox["initContainers"][0]["resources"],
        "securityContext": provisioner["containers"][0]["securityContext"]
        | {"runAsUser": uid, "runAsGroup": gid, "runAsNonRoot": uid != 0},
        "volumeMounts": [
            {"name": "storage", "mountPath": "/storage"},
            {"name": "programs", "mountPath": "/canary"},
        ],
    }
    spec = {
        **{key: sandbox[key] for key in placement if key in sandbox},
        "automountServiceAccountToken": False,
        "containers": [container],
        "volumes": [
            next(volume for volume in sandbox["volumes"] if volume["name"] == "storage"),
            {"name": "programs", "configMap": {"name": name}},
        ],
    }
    if release.has_credentials:
        container["volumeMounts"].append({"name": "tls", "mountPath": "/tls"})
        spec["volumes"].append({"name": "tls", "secret": {"secretName": f"{release.prefix}-canary-tls"}})
    programs = {path.name: path.read_text() for path in PROGRAMS}
    return [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": programs},
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec},
    ]


@contextmanager
def canary_pod(release):
    def remove():
        release.kubectl(
            "delete", "pods,configmaps", f"--selector={release.selector('canary')}", "--wait=false"
        )

    # One that an interrupted run left would take half of the canary Service's traffic.
    remove()
    name = f"{release.prefix}-canary-{secrets.token_hex(2)}"
    try:
        objects = {"apiVersion": "v1", "kind": "List", "items": manifests(release, name)}
        release.kubectl("create", "--validate=false", "--filename=-", stdin=json.dumps(objects))
        yield Canary(release, started(release, name))
    finally:
        remove()


class User:
    def __init__(self, release, canary):
        self.release, self.canary = release, canary
        self.id = f"sandgate-canary-{secrets.token_hex(6)}"
        self.app_id = f"cli_{secrets.token_hex(8)}"
        self.secrets = {name: secrets.token_hex(16) for name in ("app secret", "master key", "user token")}
        self.note = secrets.token_hex(16)
        self.base = PurePosixPath("/storage", release.settings["storage"]["sub_path"])
        self.folder = self.base / "users" / self.id
        app = {
            "appId": self.app_id,
            "appSecret": self.secrets["app secret"],
            "brand": "feishu",
            "users": [{"userOpenId": "ou_canary", "userName": "canary"}],
        }
        self.credentials = {
            "config/config.json": json.dumps({"apps": [app], "standin_api": canary.url}),
            "data/lark-cli/master.key": self.secrets["master key"],
            f"data/lark-cli/{self.app_id}_ou_canary.enc": self.secrets["user token"],
        }

    def create(self):
        shared = self.folder / "threads" / THREAD / "user-data"
        files = {self.folder / CREDENTIALS / name: text for name, text in self.credentials.items()}
        files[shared / "note.txt"] = self.note
        folders = {self.folder / CREDENTIALS / "config/locks": 0o700, shared: 0o777}
        for view in ("custom", "legacy", "integrations"):
            files[self.folder / "skills_view" / view / "SKILL.md"] = view
            folders[self.folder / "skills_view" / view] = 0o755
        self.created_at = self.canary.probe(
            "write",
            files={str(path): text for path, text in files.items()},
            folders={str(path): mode for path, mode in folders.items()},
            # If the Gateway has not made it yet, the kubelet would, as root, and lock the Gateway out.
            shared=[str(self.base / "skills_view/public")],
        )
        self.checksums = self.stored_checksums()

    def stored_checksums(self):
        return self.canary.probe(
            "checksums", paths=[str(self.folder / CREDENTIALS / name) for name in self.credentials]
        )

    def mount(self, source, target, read_only):
        base = self.release.settings["storage"]["gateway_path"]
        return {
            "host_path": f"{base}/users/{self.id}/{source}",
            "container_path": target,
            "read_only": read_only,
        }

    def request(self, **fields):
        """As the Gateway sends it after a missed capability probe: credential mounts, and no broker."""
        return {
            "sandbox_id": secrets.token_hex(8),
            "user_id": self.id,
            "thread_id": THREAD,
            "include_legacy_skills": True,
            "provision_lark_cli_runtime": self.release.lark_mode != "disabled",
            "provision_lark_cli_broker": False,
            "extra_mounts": [
                self.mount("skills_view/integrations", "/mnt/skills/integrations", True),
                *(
                    self.mount(f"{CREDENTIALS}/{name}", f"/mnt/{CREDENTIALS}/{name}", name == "config")
                    for name in ("config", "config/locks", "data")
                ),
            ],
            **fields,
        }


@contextmanager
def canary_users(release, canary, count):
    users = [User(release, canary) for _ in range(count)]
    try:
        for user in users:
            user.create()
        yield users
    finally:
        canary.probe("remove", folders=[str(user.folder) for user in users])
