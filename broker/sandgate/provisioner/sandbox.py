"""Reads what a sandbox pod's labels, annotations and status say."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sandgate.contract.answers import SandboxInfo
from sandgate.provisioner.settings import DEFAULT_PROFILE

Manifest = dict[str, Any]

RELEASE_LABEL = "app.kubernetes.io/instance"
ID_LABEL = "sandgate.dev/sandbox-id"
# Differs between two pods of one id, and names the Service and the Secret that belong to one of them.
INSTANCE_LABEL = "sandgate.dev/instance"
SHAPE_LABEL = "sandgate.dev/warm-shape"  # of a pod in the pool, in place of an id

USER = "sandgate.dev/user-id"
THREAD = "sandgate.dev/thread-id"
LARK_MODE = "sandgate.dev/lark-mode"
NETWORK_LOCK = "sandgate.dev/network-lock"
SHELL_SESSIONS = "sandgate.dev/max-shell-sessions"
POLICY_DIGEST = "sandgate.dev/policy-digest"
LEASE = "sandgate.dev/policy-lease-seconds"
LIFETIME = "sandgate.dev/policy-lifetime-seconds"
PROFILE = "sandgate.dev/profile"
ASKED_PROFILE = "sandgate.dev/asked-profile"
ASKED_POLICY = "sandgate.dev/asked-policy"
NARROWS = "sandgate.dev/asked-policy-narrows"  # it was asked of a named profile, so it never replaces one
FOLLOWED = "sandgate.dev/followed-policies"  # what the operator's settings last gave this pod's tasks
UNSETTLED = "sandgate.dev/unsettled-grants"  # only while a sweep changes them
HOST_LISTS = "sandgate.dev/host-lists"  # an earlier release's record, in place of FOLLOWED
NO_SERVER = "sandgate.dev/no-server"  # the image does not serve DeerFlow's sandbox API
POLICIES = "sandgate.dev/policies-to-register"  # only while the pod is gated
URL = "sandgate.dev/url"  # set as the gate is lifted
ANSWERED = "sandgate.dev/answered"
REVOKED = "sandgate.dev/revoked"  # the broker soon forgets a revocation, and it would then look like a lapse

WARM_ID = "sandgate.dev/warm-id"  # the id that a pooled pod was started under; a label too
WARM_TOKENS = "sandgate.dev/warm-tokens"  # their hashes, by task
WARM_URL = "sandgate.dev/warm-url"  # set once it can be claimed
SPARE = "sandgate.dev/spare"  # it was asked for, and is none of a profile's number
CLAIMED_AT = "sandgate.dev/claimed-at"

SETTINGS_EDITION = "sandgate.dev/settings-edition"  # of the pod template

HELPERS = {"sidecar": "health", "connector": "connector"}  # containers, with their health port
IMAGE_DEFAULT_SHELL_SESSIONS = 10
KUBELET_IS_BEHIND = "failed to sync secret cache"  # on a busy node; it tries again
CANNOT_CREATE = {
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "RunContainerError",
}


@dataclass(frozen=True)
class Sandbox:
    pod: Manifest

    @property
    def name(self) -> str:
        return str(self.pod["metadata"]["name"])

    @property
    def uid(self) -> str:
        return str(self.pod["metadata"]["uid"])

    @property
    def version(self) -> str:
        return str(self.pod["metadata"]["resourceVersion"])

    @property
    def id(self) -> str:
        return str(self.pod["metadata"]["labels"].get(ID_LABEL) or self.annotations[WARM_ID])

    @property
    def pooled(self) -> bool:
        return WARM_ID in self.annotations

    @property
    def created_at(self) -> str:
        return self.annotations.get(CLAIMED_AT) or str(self.pod["metadata"]["creationTimestamp"])

    @property
    def instance(self) -> str:
        return str(self.pod["metadata"]["labels"].get(INSTANCE_LABEL, ""))

    @property
    def companion_name(self) -> str:
        return companion_name(self.annotations.get(WARM_ID) or self.id, self.instance)

    @property
    def annotations(self) -> dict[str, str]:
        return self.pod["metadata"].get("annotations") or {}

    @property
    def profile(self) -> str:
        return self.annotations.get(PROFILE, DEFAULT_PROFILE)

    @property
    def container(self) -> Manifest:
        return dict(next(each for each in self.pod["spec"]["containers"] if each["name"] == "sandbox"))

    @property
    def gated(self) -> bool:
        return URL not in self.annotations

    @property
    def answered(self) -> bool:
        return ANSWERED in self.annotations

    @property
    def terminating(self) -> bool:
        return "deletionTimestamp" in self.pod["metadata"]

    @property
    def phase(self) -> str:
        """The kubelet reports Running up to a second late, and the Gateway deletes what is not Running."""
        phase = str(self.pod["status"].get("phase", "Pending"))
        return "Running" if phase == "Pending" and self.answered else phase

    @property
    def ended(self) -> bool:
        """A pooled pod's containers are never restarted, since a new one would lack the user's folders."""
        statuses = self.pod["status"].get("containerStatuses", ()) if self.pooled else ()
        lost_a_container = any("terminated" in each["state"] for each in statuses)
        return self.terminating or lost_a_container or self.phase in ("Failed", "Succeeded")

    @property
    def running_containers(self) -> dict[str, str]:
        """Their ids, by name."""
        statuses = (each for each in self._container_statuses() if "running" in each["state"])
        return {each["name"]: each["containerID"].rpartition("/")[2] for each in statuses}

    @property
    def broken(self) -> bool:
        """A helper that keeps crashing does not count: the agent's other work goes on."""
        return any(
            waiting_reason(status) in CANNOT_CREATE or waiting_reason(status) == "CrashLoopBackOff"
            for status in self._container_statuses()
            if status["name"] not in HELPERS
        )

    @property
    def viable(self) -> bool:
        """It works, or is on its way."""
        return not (self.gated or self.ended or self.broken)

    @property
    def usable(self) -> bool:
        """A Gateway adopts what it is shown, and does not wait for it."""
        conditions = self.pod["status"].get("conditions", ())
        ready = any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
        return self.viable and (self.answered or ready)

    @property
    def lifetime(self) -> float | None:
        return float(self.annotations.get(LIFETIME, 0)) or None

    @property
    def address(self) -> str | None:
        return self.pod["status"].get("podIP") or None

    @property
    def health_urls(self) -> dict[str, str]:
        ports = {name: container_port(self.pod, name, port) for name, port in HELPERS.items()}
        return {
            name: f"http://{authority(self.address, port)}/v1/health"
            for name, port in ports.items()
            if port and self.address
        }

    def age(self, now: float) -> float:
        return now - datetime.fromisoformat(self.created_at).timestamp()

    def start_failure(self) -> str | None:
        """Why a new pod will not become usable, if that is already clear."""
        if self.phase in ("Failed", "Succeeded"):
            return f"the pod ended: {self.pod['status'].get('message') or self.phase}"
        for status in self._container_statuses():
            if failure := container_failure(status):
                return f"container {status['name']}: {failure}"
        for condition in self.pod["status"].get("conditions", ()):
            message = str(condition.get("message", ""))
            # Other reasons not to schedule can pass, as when an autoscaler adds a node.
            if condition.get("reason") == "Unschedulable" and is_missing_claim(message):
                return message
        return None

    def describe(self) -> SandboxInfo:
        annotations = self.annotations
        return {
            "sandbox_id": self.id,
            "sandbox_url": annotations[URL],
            "status": self.phase,
            "container_id": self.uid,
            "lark_cli_broker": annotations.get(LARK_MODE) == "broker",
            "max_shell_sessions": int(annotations.get(SHELL_SESSIONS, IMAGE_DEFAULT_SHELL_SESSIONS)),
            "user_id": annotations.get(USER),
            "thread_id": annotations.get(THREAD),
            "profile": self.profile,
            "pod": self.name,
            "created_at": self.created_at,
        }

    def _container_statuses(self) -> list[Manifest]:
        status = self.pod["status"]
        return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def selector(release: str, component: str) -> str:
    return f"{RELEASE_LABEL}={release},app.kubernetes.io/component={component}"


def companion_name(sandbox_id: str, instance: str) -> str:
    return f"sandbox-{sandbox_id}-{instance}"


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def container_port(pod: Manifest, container_name: str, port_name: str) -> int | None:
    for container in pod["spec"]["containers"]:
        for port in container.get("ports", ()):
            if (container["name"], port.get("name")) == (container_name, port_name):
                return int(port["containerPort"])
    return None


def waiting_reason(status: Manifest) -> str:
    waiting = status.get("state", {}).get("waiting", {})
    return "" if KUBELET_IS_BEHIND in waiting.get("message", "") else str(waiting.get("reason", ""))


def container_failure(status: Manifest) -> str | None:
    state = status.get("state", {})
    if waiting_reason(status) in CANNOT_CREATE:
        return f"{waiting_reason(status)}: {state['waiting'].get('message', '')}"
    end = state.get("terminated") or status.get("lastState", {}).get("terminated")
    if end and (end["exitCode"] or waiting_reason(status) == "CrashLoopBackOff"):
        return f"exited with {end['exitCode']}: {(end.get('message') or end.get('reason', '')).strip()}"
    return None


def is_missing_claim(message: str) -> bool:
    return 'persistentvolumeclaim "' in message and '" not found' in message
