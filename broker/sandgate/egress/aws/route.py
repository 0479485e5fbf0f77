"""The route of an `aws` credential, and the readers of its requests."""

import re
from hashlib import sha256
from typing import Any

from sandgate.egress.aws import operations
from sandgate.egress.aws.chunks import MAX_CHUNK_BYTES, SignedChunks
from sandgate.egress.aws.credential import AwsCredential, AwsKey, masked_for_s3
from sandgate.egress.aws.endpoints import Endpoint, Endpoints
from sandgate.egress.aws.errors import aws_error
from sandgate.egress.aws.models import load_service
from sandgate.egress.aws.request import AwsRequest, outside_rules, unreadable
from sandgate.egress.aws.s3 import S3Rules
from sandgate.egress.aws.settings import AwsSettings
from sandgate.egress.aws.signing import Signature
from sandgate.egress.http.documents import Hold
from sandgate.egress.http.messages import header_lines
from sandgate.egress.http.refusal import Headers, Refusal
from sandgate.egress.keys.route import HostsRoute, Reader
from sandgate.egress.rules.targets import RouteTarget
from sandgate.egress.state import Task, Vault
from sandgate.egress.steps import Bytes, Steps, slices

SIGNED_CHUNKS = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"
_PAYLOAD = re.compile(
    rf"[0-9a-f]{{64}}|UNSIGNED-PAYLOAD|STREAMING-UNSIGNED-PAYLOAD-TRAILER|{SIGNED_CHUNKS}(-TRAILER)?"
)
_CHECKSUM = re.compile(r"x-amz-checksum-[a-z0-9]+", re.IGNORECASE)


class AwsRoute(HostsRoute):
    """Raises ValueError."""

    def __init__(self, name: str, settings: AwsSettings, vault: Vault) -> None:
        super().__init__(name, settings, vault)
        self.credential = AwsCredential(name, settings, vault)
        self.writes = settings.access == "write"
        try:
            services = [load_service(each) for each in dict.fromkeys(settings.services)]
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        self._endpoints = Endpoints(services, settings.hosts, settings.region)
        self._s3 = S3Rules(load_service("s3"), settings.buckets or (), self.writes)

    def objection(self, target: RouteTarget) -> Refusal | None:
        """All that shows without the headers, so that the right one of a host's credentials is chosen."""
        assert target.origin
        if target.upgrade:
            return outside_rules("the aws preset allows no WebSocket")
        try:
            if not self._endpoints.goes_by_signature(target.origin.host):
                self._place(target, [])
        except Refusal as refusal:
            return refusal
        return None

    def reader(self, task: Task, token: bytes, target: RouteTarget, headers: Headers) -> Reader:
        sent = [(name, value) for name, value in headers if token not in value and token not in name]
        request, endpoint, s3_operation = self._place(target, sent)
        reader = (S3Reader if s3_operation else ServiceReader)(self.credential, task, token, target, headers)
        reader.request, reader.endpoint, reader.writes = request, endpoint, self.writes
        reader.operation = s3_operation
        return reader

    def explain(self, refusal: Refusal, headers: Headers) -> tuple[Headers, bytes]:
        return aws_error(refusal, headers)

    def _place(self, target: RouteTarget, headers: Headers) -> tuple[AwsRequest, Endpoint, str | None]:
        """S3's operations show in the head, so they are checked and named here."""
        assert target.origin
        request = AwsRequest.parse(target.method, f"{target.path}?{target.query}", headers)
        endpoint = self._endpoints.find(target.origin.host, request)
        is_s3 = endpoint.services[0].name == "s3"
        return request, endpoint, f"s3:{self._s3.check(request, endpoint).name}" if is_s3 else None


class AwsReader(Reader):
    verbatim = True
    request: AwsRequest
    endpoint: Endpoint
    writes: bool
    operation: str | None
    _signed_for: tuple[str, str]  # the service's name, and what stands for the body
    _signature: Signature | None = None

    def passed(self, signing_name: str, payload_hash: str) -> None:
        self._signed_for = signing_name, payload_hash
        self.path = self.request.target.encode().replace(self.token, b"%2A" * len(self.token))

    def head(self) -> bytes:
        if not self.key.value:
            return header_lines(
                [(name.encode(), value.encode()) for name, value in self.request.headers.items()]
            )
        assert self.target.origin
        key, host = AwsKey(*self.key.value.decode().split(":")), self.target.origin.authority.decode()
        service, payload_hash = self._signed_for
        self._signature = Signature(
            self.request, self.path.decode(), host, key, service, self.endpoint.region, payload_hash
        )
        return self._signature.header_lines()

    def end(self, unreached: bool) -> dict[str, Any]:
        return {"operation": self.operation} if self.operation else {}


class S3Reader(AwsReader):
    """The body streams: the sandbox's own hash of it is signed, and the server checks that."""

    needs_body = False

    def read(self, body: Bytes | None, hold: Hold) -> Steps[list[Bytes]]:
        headers = self.request.headers
        payload = headers.get("x-amz-content-sha256", "UNSIGNED-PAYLOAD")
        if not _PAYLOAD.fullmatch(payload):
            raise unreadable("x-amz-content-sha256 must be a hash, or a form that Signature Version 4 has")
        if "x-amz-trailer" in headers and not _CHECKSUM.fullmatch(headers["x-amz-trailer"]):
            raise outside_rules("only a checksum may follow the body")
        if payload.startswith(SIGNED_CHUNKS):
            hold(MAX_CHUNK_BYTES)
        self.key = masked_for_s3(self.key)
        self.passed("s3", payload)
        return super().read(body, hold)

    def head(self) -> bytes:
        lines, payload = super().head(), self._signed_for[1]
        if self._signature and payload.startswith(SIGNED_CHUNKS):
            self.overwriter = SignedChunks(self._signature, has_trailer=payload != SIGNED_CHUNKS)
        return lines

    def masks(self, status: int) -> bool:
        """Clients check an object against its checksum, and ask for it in ranges."""
        return status >= 300 and super().masks(status)


class ServiceReader(AwsReader):
    """The signature covers a hash of the body that the request does not carry, so the body is read whole."""

    def read(self, body: Bytes | None, hold: Hold) -> Steps[list[Bytes]]:
        body, digest = body or b"", sha256()
        service, operation = yield from operations.check(
            self.request, body, self.endpoint.services, self.writes
        )
        self.operation = f"{service.name}:{operation.name}"
        for piece in slices(body):
            digest.update(piece)
            yield
        self.passed(service.signing_name, digest.hexdigest())
        return [body] if body else []
