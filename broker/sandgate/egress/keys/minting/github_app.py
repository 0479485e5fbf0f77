"""Installation tokens of a GitHub App, cut down to what the credential allows."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from time import time
from typing import Any

import jwt
import orjson
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from sandgate.contract.key_text import MAX_KEY_BYTES, KeyFileError
from sandgate.egress.keys.minting.calls import Caller
from sandgate.egress.keys.minting.issuer import Minted, MintError, checked_token
from sandgate.egress.keys.minting.settings import GithubAppSettings

TOKEN_SECONDS = 3600.0  # GitHub's, counted here so that a difference of clocks does not matter
# GitHub refuses a request for a level that does not exist, and some permissions have only `write`.
READABLE = (
    *("actions", "checks", "contents", "deployments", "issues"),
    *("metadata", "packages", "pages", "pull_requests", "statuses"),
)


class GithubApp:
    def __init__(
        self, settings: GithubAppSettings, repositories: Sequence[str], writes: bool, caller: Caller
    ) -> None:
        self.terms = f"{settings.model_dump_json()} {sorted(repositories)} {writes}"
        self._app_id = settings.app_id
        self._url = f"{settings.api_url.rstrip('/')}/app/installations/{settings.installation_id}"
        self._repositories = [each.lower().partition("/") for each in repositories]
        self._writes = writes
        self._caller = caller

    def parse(self, content: bytes) -> str:
        if len(content) > MAX_KEY_BYTES:
            raise KeyFileError(f"is larger than {MAX_KEY_BYTES} bytes")
        pem = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip()
        _private_key(pem)
        return pem

    async def mint(self, key: str) -> Minted:
        now = int(time())
        # GitHub takes at most ten minutes, and advises a minute's allowance for clocks.
        claims = {"iss": self._app_id, "iat": now - 60, "exp": now + 300}
        signed = jwt.encode(claims, jwt.Key.load(_private_key(key), "RS256"))
        headers = {
            "Authorization": f"Bearer {signed}",
            "Accept": "application/vnd.github+json",
            "Content-Type": "application/json",
        }
        limits = orjson.dumps(self._limits(await self._call("GET", self._url, headers)))
        answer = await self._call("POST", f"{self._url}/access_tokens", headers, limits)
        return Minted(checked_token(answer.get("token")), TOKEN_SECONDS)

    def _limits(self, installation: dict[str, Any]) -> dict[str, object]:
        """To GitHub, an empty limit is no limit, so neither is ever sent empty."""
        match installation:
            case {"account": {"login": str(account)}, "permissions": dict(granted)}:
                limits: dict[str, object] = {}
            case _:
                raise MintError("GitHub's answer does not describe an installation")
        if self._repositories:
            names = [name for owner, _, name in self._repositories if fnmatchcase(account.lower(), owner)]
            if not names:
                raise MintError("the app's installation is on an account that owns none of `repositories`")
            if "*" not in names:
                limits["repositories"] = names
        if not self._writes:
            limits["permissions"] = {name: "read" for name in READABLE if name in granted}
            if not limits["permissions"]:
                raise MintError("the app's installation may not read repositories")
        return limits

    async def _call(
        self, method: str, url: str, headers: dict[str, str], body: bytes | None = None
    ) -> dict[str, Any]:
        status, answer = await self._caller.call(method, url, headers, body)
        if status not in (200, 201):
            hints = {
                401: ": check app_id and the key",
                404: ": check installation_id",
                422: ": the app must be installed on each of `repositories`",
            }
            raise MintError(f"GitHub answered {status}{hints.get(status, '')}")
        return answer


def _private_key(pem: str) -> RSAPrivateKey:
    try:
        # The check of its primes would hold the process for tens of milliseconds. The operator is trusted.
        key = load_pem_private_key(pem.encode(), None, unsafe_skip_rsa_key_validation=True)
    except ValueError, TypeError, UnsupportedAlgorithm:
        key = None
    if not isinstance(key, RSAPrivateKey):
        raise KeyFileError("must be the app's RSA private key in PEM, with no password")
    return key
