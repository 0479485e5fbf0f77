"""Access tokens by the client credentials and refresh token grants of RFC 6749."""

from base64 import b64encode
from typing import Any
from urllib.parse import quote_plus, urlencode

from sandgate.contract.key_text import MAX_KEY_BYTES, KeyFileError, parse_key
from sandgate.egress.keys.minting.calls import Caller
from sandgate.egress.keys.minting.issuer import Minted, MintError, checked_token
from sandgate.egress.keys.minting.settings import OAuth2Settings

ASSUMED_SECONDS = 300.0  # expires_in is optional
# Only these are repeated: a provider's own words may quote the key.
ERRORS = (
    *("invalid_request", "invalid_client", "invalid_grant"),
    *("unauthorized_client", "unsupported_grant_type", "invalid_scope"),
)


class OAuth2:
    """Raises ValueError if its client_secret_file cannot be used."""

    def __init__(self, settings: OAuth2Settings, caller: Caller) -> None:
        # A rotated refresh token must outlive a change of the settings.
        self.terms = "" if settings.grant == "refresh_token" else settings.model_dump_json()
        self._settings = settings
        self._caller = caller
        try:
            self._client_secret()
        except MintError as error:
            raise ValueError(str(error)) from None

    def parse(self, content: bytes) -> str:
        return parse_key(content)

    async def mint(self, key: str) -> Minted:
        settings = self._settings
        form = {"grant_type": settings.grant, **({"scope": settings.scope} if settings.scope else {})}
        refreshing = settings.grant == "refresh_token"
        if refreshing:
            form["refresh_token"] = key
        status, answer = await self._ask(form, self._client_secret() if refreshing else key)
        if status != 200 or "error" in answer:  # GitHub refuses with 200
            error = answer.get("error")
            raise MintError(f"the provider answered {status}" + (f" {error}" if error in ERRORS else ""))
        rotated = answer.get("refresh_token") if refreshing else None
        return Minted(
            checked_token(answer.get("access_token")),
            _seconds(answer.get("expires_in")),
            rotated if isinstance(rotated, str) else None,
        )

    async def _ask(self, form: dict[str, str], secret: str | None) -> tuple[int, dict[str, Any]]:
        """Every provider must take the client's secret by Basic, yet some take it only in the form."""
        client_id = self._settings.client_id
        if secret is None:
            return await self._post(form | {"client_id": client_id}, {})
        login = b64encode(f"{quote_plus(client_id)}:{quote_plus(secret)}".encode()).decode()
        status, answer = await self._post(form, {"Authorization": f"Basic {login}"})
        if status == 401 or answer.get("error") in ("invalid_client", "invalid_request"):
            return await self._post(form | {"client_id": client_id, "client_secret": secret}, {})
        return status, answer

    async def _post(self, form: dict[str, str], headers: dict[str, str]) -> tuple[int, dict[str, Any]]:
        headers = headers | {"Content-Type": "application/x-www-form-urlencoded"}
        return await self._caller.call("POST", self._settings.token_url, headers, urlencode(form).encode())

    def _client_secret(self) -> str | None:
        if (path := self._settings.client_secret_file) is None:
            return None
        try:
            with path.open("rb") as file:
                return parse_key(file.read(MAX_KEY_BYTES + 1))
        except OSError as error:
            raise MintError(f"client_secret_file cannot be read: {error.strerror}") from None
        except KeyFileError as fault:
            raise MintError(f"client_secret_file {fault}") from None


def _seconds(expires_in: Any) -> float:
    """Some providers send the number as a string."""
    try:
        seconds = float(expires_in)
    except TypeError, ValueError:
        return ASSUMED_SECONDS
    return seconds if seconds > 0 else ASSUMED_SECONDS
