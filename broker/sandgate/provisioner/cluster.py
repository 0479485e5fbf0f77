"""The Kubernetes API, as plain JSON: the client's generated models cost more than the calls themselves."""

import asyncio
import re
import ssl
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import orjson
import urllib3
from kubernetes.client import ApiClient, ApiException, Configuration

from sandgate.provisioner.errors import ClusterError
from sandgate.provisioner.request import SANDBOX_ID
from sandgate.provisioner.sandbox import ID_LABEL, INSTANCE_LABEL, RELEASE_LABEL, Manifest, Sandbox, selector
from sandgate.provisioner.settings import Settings

CONNECTIONS = 16
TIMEOUT_SECONDS = 8
WATCH_SECONDS = 120
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
TRANSPORT_ERRORS = (urllib3.exceptions.HTTPError, ApiException, OSError)


class Cluster:
    def __init__(self, configuration: Configuration, settings: Settings) -> None:
        configuration.connection_pool_maxsize = CONNECTIONS + 1
        # One more try covers a kept-alive connection that the server has closed.
        configuration.retries = urllib3.Retry(1)
        self._client = ApiClient(configuration)
        # Strict X.509 checks refuse the authorities of older EKS, GKE and MicroK8s clusters.
        tls = urllib3.util.create_urllib3_context()
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if configuration.verify_ssl and configuration.ssl_ca_cert:
            self._client.rest_client.pool_manager.connection_pool_kw["ssl_context"] = tls
        self._threads = ThreadPoolExecutor(CONNECTIONS)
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

    async def get(self, kind: str, name: str) -> Manifest:
        return await self._call("GET", f"{kind}/{name}")

    async def find(self, kind: str, name: str) -> Manifest | None:
        return await self._call_unless((404,), "GET", f"{kind}/{name}")

    async def create(self, kind: str, manifest: Manifest) -> Manifest | None:
        """None if the name is taken."""
        return await self._call_unless((409,), "POST", kind, manifest)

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

    async def delete(self, kind: str, name: str) -> None:
        await self._call_unless((404,), "DELETE", f"{kind}/{name}")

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

    async def _call_unless(
        self, expected: tuple[int, ...], method: str, path: str, body: Manifest | None = None
    ) -> Manifest | None:
        try:
            return await self._call(method, path, body)
        except ClusterError as error:
            if error.cluster_status in expected:
                return None
            raise

    async def _call(
        self,
        method: str,
        path: str,
        body: Manifest | None = None,
        query: dict[str, str] | None = None,
        accept: str = "application/json",
    ) -> Manifest:
        def exchange() -> bytes:
            return bytes(self._send(method, path, body, query or {}, accept, TIMEOUT_SECONDS).data)

        try:
            answer: Manifest = orjson.loads(
                await asyncio.get_running_loop().run_in_executor(self._threads, exchange)
            )
        except TRANSPORT_ERRORS as error:
            raise ClusterError(str(error)) from None
        return answer

    def _send(
        self, method: str, path: str, body: Manifest | None, query: dict[str, str], accept: str, timeout: int
    ) -> Any:
        content_type = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        _, url, headers, _, _ = self._client.param_serialize(
            method,
            f"/api/v1/namespaces/{self._settings.namespace}/{path}",
            query_params=list(query.items()),
            header_params={"Accept": accept, "Content-Type": content_type},
            auth_settings=["BearerToken"],
        )
        response = self._client.call_api(method, url, headers, body, _request_timeout=timeout).response
        if response.status >= 300:
            is_status = response.headers.get("Content-Type") == "application/json"
            message = orjson.loads(response.data).get("message") if is_status else response.data.decode()
            raise ClusterError(f"{method} {path}: {message}", response.status)
        return response
