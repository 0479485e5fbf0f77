"""The storage key, and values encrypted under it."""

import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from sandgate.egress.state.errors import StartError

MIN_KEY_CHARACTERS = 32
NONCE_BYTES = 12


def read_storage_key(path: Path) -> bytes:
    try:
        key = path.read_bytes().strip()
    except OSError as error:
        raise StartError(f"storage_key_file {path}: cannot be read: {error.strerror}") from None
    if len(key) < MIN_KEY_CHARACTERS:
        raise StartError(f"storage_key_file {path}: must hold {MIN_KEY_CHARACTERS} characters or more")
    return key


def create_storage_key(path: Path) -> None:
    """The file appears whole or not at all, and the first of two processes wins."""
    try:
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}-") as draft:
            draft.write(secrets.token_urlsafe(32).encode() + b"\n")
            draft.flush()
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, path)
    except OSError as error:
        raise StartError(f"storage_key_file {path}: cannot be created: {error.strerror}") from None


class Sealer:
    """A value opens only under the user and name that it was sealed for, so rows cannot be exchanged."""

    def __init__(self, storage_key: bytes) -> None:
        # A broker that stores no keys is spared the library's memory.
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        derived = HKDF(SHA256(), 64, salt=None, info=b"sandgate vault 1").derive(storage_key)
        self._cipher, self._naming_key = AESGCM(derived[:32]), derived[32:]
        self._failures = InvalidTag, ValueError

    def fingerprint(self, secret: str) -> str:
        return hmac.digest(self._naming_key, secret.encode(), "sha256")[:16].hex()

    def seal(self, user: str, name: str, value: str) -> bytes:
        nonce = os.urandom(NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, value.encode(), _place(user, name))

    def open(self, user: str, name: str, sealed: bytes | None) -> str | None:
        if sealed is not None:
            with suppress(*self._failures):
                nonce, text = sealed[:NONCE_BYTES], sealed[NONCE_BYTES:]
                return self._cipher.decrypt(nonce, text, _place(user, name)).decode()
        return None


def _place(user: str, name: str) -> bytes:
    return f"{len(user)}:{user}{name}".encode()
