"""A JSON API that takes the key. It uses no proxy and follows no redirect, so the key goes nowhere else."""

import json
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

TIMEOUT_SECONDS = 30
CONNECTIONS = {"http": HTTPConnection, "https": HTTPSConnection}

Json = dict[str, Any]


class CommandError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class UnavailableError(CommandError):
    """Worth trying again."""


class Client:
    def __init__(self, name: str, url: str, api_key: str) -> None:
        self._name = f"the {name} at {url}"
        self._api_key = api_key
        try:
            parts = urlsplit(url)
            self._connection = CONNECTIONS[parts.scheme](parts.netloc, timeout=TIMEOUT_SECONDS)
        except KeyError, ValueError, HTTPException:
            raise CommandError(f"the {name}'s URL must look like http://host:port, not {url!r}") from None
        self._base = parts.path.rstrip("/")

    def call(self, method: str, path: str, body: Json | None = None, **query: str | None) -> Json:
        given = urlencode({name: value for name, value in query.items() if value is not None})
        headers = {"X-API-Key": self._api_key, "Content-Type": "application/json"}
        try:
            with closing(self._connection) as connection:
                target = f"{self._base}{path}?{given}".removesuffix("?")
                connection.request(method, target, body and json.dumps(body), headers)
                response = connection.getresponse()
                text = response.read()
        except (OSError, HTTPException) as error:
            raise UnavailableError(f"cannot reach {self._name}: {error}") from None
        return self._parse(response.status, text)

    def _parse(self, status: int, text: bytes) -> Json:
        if status == 401:
            raise CommandError(f"{self._name} does not accept SANDGATE_API_KEY", status)
        kind = UnavailableError if status >= 500 else CommandError
        try:
            answer: Json = dict(json.loads(text))
        except ValueError, TypeError:
            raise kind(f"{self._name} answered HTTP {status}, and not with a JSON object") from None
        if status >= 300:
            cause = answer.get("error") or answer.get("detail")
            raise kind(f"{cause} (HTTP {status} from {self._name})", status)
        return answer


def task_path(task_id: str, resource: str) -> str:
    return f"/broker/tasks/{quote(task_id, safe='', errors='replace')}/{resource}"
