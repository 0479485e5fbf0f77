"""The authority that signs for opened hosts, and its succession.

A running sandbox trusts the authority of its own start. So the vault keeps the one in use, which signs its
successor, and that link goes out with every host's certificate.
"""

import asyncio
import logging
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from time import time
from typing import NamedTuple

import orjson
from cryptography.hazmat.primitives.asymmetric import ec

from sandgate.egress.keys.certificates import Signer, pem, private_pem
from sandgate.egress.keys.settings import AuthoritySettings
from sandgate.egress.state.errors import StoreError
from sandgate.egress.state.vault import Vault

log = logging.getLogger(__name__)

ENTRY = "", "authority"
MAX_LINKS = 4
REMEMBERED_HOSTS = 512
LOOK_SECONDS = 1.0


class Generation(NamedTuple):
    """As stored, in PEM. Each link, newest first, has its time, and is signed by the authority before."""

    certificates: str
    key: str
    anchor: str
    links: tuple[tuple[float, str], ...]

    @classmethod
    def parse(cls, text: str) -> Generation:
        *others, links = orjson.loads(text)
        return cls._make([*others, tuple(map(tuple, links))])

    def signer(self) -> Signer:
        return Signer.parse(self.certificates.encode(), self.key.encode())

    def after(self, earlier: Generation) -> Generation:
        if (self.certificates, self.key) == (earlier.certificates, earlier.key):
            return earlier
        old, new = earlier.signer(), self.signer()
        if old.has_expired:
            return self
        is_renewal = self.key == earlier.key and old.certificate.subject == new.certificate.subject
        link = () if is_renewal else ((time(), pem(old.vouch_for(new))),)
        return self._replace(links=(*link, *earlier.links)[:MAX_LINKS])


class Authority:
    """Raises ValueError if its files cannot be used."""

    def __init__(self, settings: AuthoritySettings, vault: Vault) -> None:
        self._paths = settings.cert_file, settings.key_file
        self._vault = vault
        self._host_key = ec.generate_private_key(ec.SECP256R1())
        self._context = lru_cache(maxsize=REMEMBERED_HOSTS)(self._new_context)
        self._generation = lru_cache(maxsize=1)(Generation.parse)
        self._signer = lru_cache(maxsize=1)(Generation.signer)
        self._adopted: Generation | None = None
        self._in_files = self._read()

    @property
    def anchor(self) -> bytes:
        return self._current.anchor.encode()

    def context(self, host: str, task_created_at: float) -> ssl.SSLContext:
        """A host's certificate is made once a day.

        GnuTLS allows for one link more than it needs, and no more. A task that lapsed may need that one.
        """
        current = self._current
        links = sum(made_at > task_created_at for made_at, _ in current.links)
        return self._context(current, host, max(links, 1), time() // 86_400)

    async def adopt(self) -> None:
        """Only a change of the files counts: another replica may have seen newer ones. Raises StoreError."""
        new = self._in_files
        if self._adopted and self._adopted[:2] == new[:2]:
            return
        stored = self._vault.get(*ENTRY)
        text = orjson.dumps([*(new.after(Generation.parse(stored)) if stored else new)]).decode()
        if text == stored or await self._vault.swap(*ENTRY, stored, text):
            self._adopted = new

    async def follow_files(self) -> None:
        fault = None
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            try:
                self._in_files = self._read()
                await self.adopt()
                fault = None
            except (ValueError, StoreError) as error:
                if str(error) != fault:
                    log.error("the authority stays as it was: %s", fault := str(error))

    @property
    def _current(self) -> Generation:
        stored = self._vault.get(*ENTRY)
        return self._generation(stored) if stored else self._in_files

    def _read(self) -> Generation:
        try:
            generation = _from_files(*(path.read_bytes() for path in self._paths))
        except OSError as error:
            raise ValueError(f"authority: {error.filename}: {error.strerror}") from None
        except ValueError as error:
            raise ValueError(f"authority: {error}") from None
        return generation

    def _new_context(self, generation: Generation, host: str, links: int, _day: float) -> ssl.SSLContext:
        signer = self._signer(generation)
        chain = [link for _, link in generation.links[:links]]
        if not (chain or signer.is_root):
            chain = [generation.certificates]
        own = pem(signer.for_host(host, self._host_key.public_key()))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.options |= ssl.OP_NO_RENEGOTIATION
        context.num_tickets = 0
        context.set_alpn_protocols(["http/1.1"])
        with (
            _as_path("".join([own, *chain])) as chain_file,
            _as_path(private_pem(self._host_key)) as key_file,
        ):
            context.load_cert_chain(chain_file, key_file)
        return context


@contextmanager
def _as_path(text: str) -> Iterator[str]:
    """OpenSSL reads only from a path. A pipe keeps the key off the disk."""
    reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    with open(reading, "rb"):
        with open(writing, "w") as file:
            file.write(text)
        yield f"/proc/self/fd/{reading}"


@lru_cache(maxsize=1)
def _from_files(certificates: bytes, key: bytes) -> Generation:
    signer = Signer.parse(certificates, key)
    if signer.has_expired:
        raise ValueError(f"cert_file expired on {signer.certificate.not_valid_after_utc:%Y-%m-%d}")
    return Generation(certificates.decode("utf-8-sig"), private_pem(signer.key), pem(signer.anchor()), ())
