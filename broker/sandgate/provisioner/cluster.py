"""The release's sandboxes in the Kubernetes API."""

import re
from collections.abc import Iterator

import orjson
from kubernetes.client import Configuration

from sandgate.provisioner.errors import ClusterError
from sandgate.provisioner.kubernetes_api import TRANSPORT_ERRORS, KubernetesApi
from sandgate.provisioner.request import SANDBOX_ID
from sandgate.provisioner.sandbox import ID_LABEL, INSTANCE_LABEL, RELEASE_LABEL, Manifest, Sandbox, selector
from sandgate.provisioner.settings import Settings

WATCH_SECONDS = 120
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class Cluster(KubernetesApi):
    def __init__(self, configuration: Configuration, settings: Settings) -> None:
        super().__init__(configuration, settings.namespace)
        self._settings = settings
        self._selector = selector(settings.release)

    async def sandbox(self, sandbox_id: str) -> Sandbox | None:
        if not re.fullmatch(SANDBOX_ID, sandbox_id):
            return None
        pod = await self.find("pods", self._settings.pod_name(sandbox_id))
        labels = pod["metadata"].get("labels", {}) if pod else {}
        ours = (labels.get(RELEASE_LABEL), labels.get(ID_LABEL)) == (self._settings.release, sandbox_id)
        return Sandbox(pod) if pod and ours else None

    async def sandboxes(self) -> list[Sandbox]:
        return [Sandbox(pod) for pod in await self._list("pods")]

    async def unfinished_sandboxes(self) -> list[Sandbox]:
        """Their metadata only."""
        unfinished = "status.phase!=Failed,status.phase!=Succeeded"
        return [Sandbox(pod) for pod in await self._list("pods", METADATA_ONLY, fieldSelector=unfinished)]

    async def services(self) -> dict[str, Manifest]:
        return {service["metadata"]["name"]: service for service in await self._list("services")}

    async def connect(self, service: Manifest, sandbox: Sandbox) -> None:
        """Points the Service at its pod, unless it does so already or is gone."""
        if "selector" not in service["spec"]:
            patch = {"spec": {"selector": {ID_LABEL: sandbox.id, INSTANCE_LABEL: sandbox.instance}}}
            await self._call_unless((404,), "PATCH", f"services/{sandbox.companion_name}", patch)

    async def latest_warning(self, sandbox: Sandbox) -> str | None:
        query = {"fieldSelector": f"involvedObject.uid={sandbox.uid},type=Warning"}
        events = (await self._call("GET", "events", query=query))["items"]
        return str(events[-1].get("message", "")) if events else None

    async def patch(self, sandbox: Sandbox, patch: Manifest) -> Sandbox | None:
        """None if that very pod is gone."""
        guarded = patch | {"metadata": patch["metadata"] | {"uid": sandbox.uid}}
        try:
            return Sandbox(await self._call("PATCH", f"pods/{sandbox.name}", guarded))
        except ClusterError as error:
            if error.cluster_status and not await self.refreshed(sandbox):
                return None
            raise

    async def annotate(self, sandbox: Sandbox, annotations: dict[str, str | None]) -> Sandbox | None:
        return await self.patch(sandbox, {"metadata": {"annotations": annotations}})

    async def refreshed(self, sandbox: Sandbox) -> Sandbox | None:
        current = await self.sandbox(sandbox.id)
        return current if current and current.uid == sandbox.uid else None

    async def delete_pod(self, sandbox: Sandbox, *, at_once: bool = False) -> None:
        """Never deletes a later pod of the same name."""
        options = {"preconditions": {"uid": sandbox.uid}, "gracePeriodSeconds": 0 if at_once else None}
        await self._call_unless((404, 409), "DELETE", f"pods/{sandbox.name}", options)

    def watch(self) -> Iterator[tuple[str, Sandbox]]:
        """Blocks. Yields every sandbox and then every change, until the server ends the watch."""
        query = {"labelSelector": self._selector, "watch": "1", "timeoutSeconds": str(WATCH_SECONDS)}
        try:
            response = self._send("GET", "pods", None, query, "application/json", WATCH_SECONDS + 10)
            for line in response:
                event = orjson.loads(line)
                if event["type"] == "ERROR":
                    raise ClusterError(event["object"].get("message", "the watch failed"))
                yield event["type"], Sandbox(event["object"])
        except (*TRANSPORT_ERRORS, orjson.JSONDecodeError) as error:
            raise ClusterError(str(error)) from None

    async def _list(self, kind: str, accept: str = "application/json", **query: str) -> list[Manifest]:
        found = await self._call("GET", kind, query={"labelSelector": self._selector, **query}, accept=accept)
        return found["items"] or []
