"""The release's sandboxes in the Kubernetes API."""

import re
from collections.abc import Iterator

import orjson
from kubernetes.client import Configuration

from sandgate.provisioner.errors import ClusterError
from sandgate.provisioner.kubernetes_api import TRANSPORT_ERRORS, KubernetesApi
from sandgate.provisioner.request import SANDBOX_ID
from sandgate.provisioner.sandbox import ID_LABEL, INSTANCE_LABEL, SHAPE_LABEL, Manifest, Sandbox, selector
from sandgate.provisioner.settings import Settings

WATCH_SECONDS = 120
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class Cluster(KubernetesApi):
    def __init__(self, configuration: Configuration, settings: Settings) -> None:
        super().__init__(configuration, settings.namespace)
        self._settings = settings
        self._of_pods = selector(settings.release, "sandbox")
        self._selector = f"{self._of_pods},{ID_LABEL}"

    async def sandbox(self, sandbox_id: str) -> Sandbox | None:
        """A pooled pod keeps its own name, so an id can have a second that is ending or losing a race."""
        if not re.fullmatch(SANDBOX_ID, sandbox_id):
            return None
        found = map(Sandbox, await self._list("pods", labelSelector=f"{self._selector}={sandbox_id}"))
        return min(
            found, key=lambda each: (each.terminating, each.ended, each.gated, each.pooled), default=None
        )

    async def warm_pods(self) -> list[Sandbox]:
        return [
            Sandbox(pod) for pod in await self._list("pods", labelSelector=f"{self._of_pods},{SHAPE_LABEL}")
        ]

    async def node_agents(self) -> dict[str, str]:
        """Their addresses, by node."""
        agents = await self._list("pods", labelSelector=selector(self._settings.release, "node-agent"))
        return {pod["spec"]["nodeName"]: pod["status"]["podIP"] for pod in agents if "podIP" in pod["status"]}

    async def claim(self, warm: Sandbox, sandbox_id: str, annotations: dict[str, str]) -> Sandbox | None:
        """None if another request has it. Taking the label off fails where it is off already."""

        def path(kind: str, name: str) -> str:
            return f"/metadata/{kind}/{name.replace('/', '~1')}"

        steps = [
            {"op": "test", "path": "/metadata/uid", "value": warm.uid},
            {"op": "remove", "path": path("labels", SHAPE_LABEL)},
            {"op": "add", "path": path("labels", ID_LABEL), "value": sandbox_id},
            *(
                {"op": "add", "path": path("annotations", name), "value": text}
                for name, text in annotations.items()
            ),
        ]
        pod = await self._call_unless((404, 422), "PATCH", f"pods/{warm.name}", steps)
        return Sandbox(pod) if pod and not Sandbox(pod).ended else None

    async def delete_warm_pod(self, warm: Sandbox) -> None:
        """Not if it has changed since it was read, as it does when it is claimed."""
        unchanged = {"uid": warm.uid, "resourceVersion": warm.version}
        await self._call_unless((404, 409), "DELETE", f"pods/{warm.name}", {"preconditions": unchanged})

    async def sandboxes(self) -> list[Sandbox]:
        return [Sandbox(pod) for pod in await self._list("pods")]

    async def versions(self) -> list[tuple[str, str]]:
        """Each sandbox's uid and version. This takes the server a fraction of the time of whole pods."""
        return [(each.uid, each.version) for each in map(Sandbox, await self._list("pods", METADATA_ONLY))]

    async def unfinished_sandboxes(self, since: Sandbox) -> list[Sandbox]:
        """Their metadata only, as of that pod or later. The server's cache can answer that."""
        query = {
            "fieldSelector": "status.phase!=Failed,status.phase!=Succeeded",
            "resourceVersion": since.version,
            "resourceVersionMatch": "NotOlderThan",
        }
        return [Sandbox(pod) for pod in await self._list("pods", METADATA_ONLY, **query)]

    async def services(self) -> dict[str, Manifest]:
        """Those of pooled pods too, claimed or not."""
        found = await self._list("services", labelSelector=self._of_pods)
        return {service["metadata"]["name"]: service for service in found}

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
        pod = await self.find("pods", sandbox.name)
        return Sandbox(pod) if pod and pod["metadata"]["uid"] == sandbox.uid else None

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
