"""Signature Version 4, by botocore, over a hash that is given: the body itself may still be on its way."""

from hashlib import sha256
from typing import Any

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials

from sandgate.egress.aws.credential import AwsKey
from sandgate.egress.aws.request import AwsRequest

EMPTY_HASH = sha256().hexdigest()


class Signature:
    """Of a request's head. Each signed chunk of its body then continues the chain."""

    def __init__(
        self,
        request: AwsRequest,
        target: str,
        host: str,
        key: AwsKey,
        service: str,
        region: str,
        payload_hash: str,
    ) -> None:
        credentials = ReadOnlyCredentials(key.key_id, key.secret, key.session_token)
        self._signer: Any = (S3SigV4Auth if service == "s3" else SigV4Auth)(credentials, service, region)
        self._signer.payload = lambda _: payload_hash
        self._request: Any = AWSRequest(
            request.method, f"https://{host}{target}", {**request.headers, "host": host}
        )
        self._signer.add_auth(self._request)
        self._last: str = self._request.headers["Authorization"].rpartition("=")[2]

    def header_lines(self) -> bytes:
        headers = self._request.headers.items()
        return "".join(f"{name}: {value}\r\n" for name, value in headers if name != "host").encode()

    def of_chunk(self, data_hash: str) -> bytes:
        return self._next("PAYLOAD", EMPTY_HASH, data_hash)

    def of_trailer(self, lines: bytes) -> bytes:
        return self._next("TRAILER", sha256(lines).hexdigest())

    def _next(self, kind: str, *hashes: str) -> bytes:
        time, scope = self._request.context["timestamp"], self._signer.credential_scope(self._request)
        text = "\n".join([f"AWS4-HMAC-SHA256-{kind}", time, scope, self._last, *hashes])
        self._last = str(self._signer.signature(text, self._request))
        return self._last.encode()
