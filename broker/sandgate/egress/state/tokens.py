"""Task tokens. The store holds a nonce and a hash; neither gives the token without the API key."""

import hashlib
import hmac


def derive_token(api_key: str, task_id: str, nonce: str) -> str:
    message = f"task token\0{task_id}\0{nonce}".encode()
    return "sg-" + hmac.new(api_key.encode(), message, "sha256").hexdigest()[:48]


def hash_token(token: str | bytes) -> bytes:
    return hashlib.sha256(token.encode(errors="replace") if isinstance(token, str) else token).digest()
