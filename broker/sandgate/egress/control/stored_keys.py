"""The requests that set, delete and list users' keys. No answer, error or log line holds a key."""

import logging
import re
from collections.abc import Iterable

from aiohttp import web
from pydantic import TypeAdapter, ValidationError

from sandgate.contract.key_text import KeyFileError
from sandgate.contract.policy import User
from sandgate.egress.control.answers import answer, failure, timestamp
from sandgate.egress.keys.credential import Credential
from sandgate.egress.state import Vault
from sandgate.egress.state.errors import RequestError
from sandgate.egress.state.requests import Body

log = logging.getLogger(__name__)

USER = TypeAdapter[str](User)
LABEL = re.compile(r"[A-Za-z0-9._-]{1,128}")


class NewKey(Body):
    value: str


class StoredKeys:
    def __init__(self, vault: Vault, credentials: Iterable[Credential]) -> None:
        self._vault = vault
        self._credentials = {each.label: each for each in credentials if each.per_user}

    def routes(self) -> list[web.RouteDef]:
        key = "/broker/users/{user}/credentials/{name}"
        return [
            web.put(key, self._set),
            web.delete(key, self._delete),
            web.get("/broker/credentials", self._list),
        ]

    async def _set(self, request: web.Request) -> web.Response:
        user, name = place_of(request)
        if name not in self._credentials:
            choices = ", ".join(sorted(self._credentials)) or "none"
            return failure(404, f"no credential of that name has per_user: true (those that do: {choices})")
        try:
            key = self._credentials[name].parse(NewKey.parse(await request.read()).value.encode())
        except KeyFileError as fault:
            raise RequestError(f"value: {fault}") from None
        earlier = self._vault.get(user, name)
        await self._vault.put(user, name, key)
        if earlier != key:
            await self._forget_tokens(user, name, earlier)
        log.info("the key of user %r for %s was set", user, name)
        return answer({"user": user, "name": name})

    async def _delete(self, request: web.Request) -> web.Response:
        """Any name will do: a key may outlive its credential's settings."""
        user, name = place_of(request)
        earlier = self._vault.get(user, name)
        if deleted := await self._vault.delete(user, name):
            await self._forget_tokens(user, name, earlier)
            log.info("the key of user %r for %s was deleted", user, name)
        return answer({"user": user, "name": name, "deleted": deleted})

    async def _forget_tokens(self, user: str, name: str, key: str | None) -> None:
        if key and name in self._credentials and (minter := self._credentials[name].minter):
            await minter.forget(user, key)

    async def _list(self, request: web.Request) -> web.Response:
        user = request.query.get("user")
        stored = await self._vault.of_users(checked_user(user) if user else None)
        listed = [
            {"user": each.owner, "name": each.name, "updated_at": timestamp(each.updated_at)}
            for each in stored
        ]
        return answer({"credentials": listed})


def checked_user(text: str) -> str:
    """The broker's own entries have the empty name, which no user can have."""
    try:
        return USER.validate_python(text)
    except ValidationError as error:
        raise RequestError(f"user: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None


def place_of(request: web.Request) -> tuple[str, str]:
    if not LABEL.fullmatch(name := request.match_info["name"]):
        raise RequestError("name: must be 1 to 128 letters, digits, '_', '.' or '-'")
    return checked_user(request.match_info["user"]), name
