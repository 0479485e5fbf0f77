"""Requests to a provider of tokens."""

import asyncio
import ssl
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import orjson

from sandgate.egress.keys.minting.issuer import MintError

MAX_ANSWER_BYTES = 8 << 20  # GitHub describes each of a token's repositories, of which there can be 500


@dataclass(slots=True)
class Caller:
    proxy_url: str | None = None
    unproxied_hosts: Collection[str] = ()
    # Trusted beside the system's authorities: the provider is often not on the credential's own hosts.
    ca_files: tuple[Path, ...] = ()

    async def call(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> tuple[int, dict[str, Any]]:
        """The status, and the answer if it is a JSON object. The caller bounds the time. Raises MintError."""
        host = urlsplit(url).hostname
        try:
            context = await asyncio.to_thread(self._context)
            async with (
                aiohttp.ClientSession(auto_decompress=False) as session,
                session.request(
                    method,
                    url,
                    data=body,
                    headers={"Accept": "application/json", "Accept-Encoding": "identity", **headers},
                    proxy=None if host in self.unproxied_hosts else self.proxy_url,
                    ssl=context,
                    allow_redirects=False,
                ) as response,
            ):
                return response.status, _json_object(await _content(response))
        except aiohttp.ClientConnectorCertificateError:
            raise MintError(f"the TLS certificate of {host} is not trusted") from None
        except (aiohttp.ClientError, OSError) as error:  # its text can hold the proxy's password
            raise MintError(f"cannot reach {host} ({type(error).__name__})") from None

    def _context(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # as for any other upstream
        for file in self.ca_files:
            context.load_verify_locations(file)
        return context


async def _content(response: aiohttp.ClientResponse) -> bytearray:
    content = bytearray()
    async for piece in response.content.iter_any():
        content += piece
        if len(content) > MAX_ANSWER_BYTES:
            raise MintError(f"the provider's answer is larger than {MAX_ANSWER_BYTES:,} bytes")
    return content


def _json_object(content: bytearray) -> dict[str, Any]:
    try:
        document = orjson.loads(content)
    except orjson.JSONDecodeError:
        return {}
    return document if isinstance(document, dict) else {}
