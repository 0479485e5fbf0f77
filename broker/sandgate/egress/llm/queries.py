"""The query that goes upstream, and the URLs at which Gemini continues an upload.

Such a URL needs no key, so one from another account would be a way out. A task may use only those that the
broker signed for it.
"""

import hmac
import re
from urllib.parse import unquote_plus

from sandgate.egress.http.refusal import Refusal
from sandgate.egress.keys.headers import without_logins

MAX_PARAMETERS = 256  # they are read in one step
UPLOAD_URL = b"x-goog-upload-url"
_SIGNATURE = "&sandgate_upload="
# Google's servers take another key, another method or headers, or a reply without its counts, from these.
_STEERING = re.compile(r"key|fields|\$(?!alt\Z).*", re.IGNORECASE | re.DOTALL)
_UPLOAD_ID = re.compile(r"upload[-_]?id", re.IGNORECASE)


def _names(pair: str) -> list[str]:
    return [unquote_plus(part.partition("=")[0]) for part in pair.split(";")]


def cleaned(query: str, token: str) -> str:
    """Raises Refusal."""
    if query.count("&") + query.count(";") >= MAX_PARAMETERS:
        raise Refusal(414, f"the query has more than {MAX_PARAMETERS} parameters")
    return "&".join(
        pair
        for pair in without_logins(query).split("&")
        if pair and token not in pair and not any(map(_STEERING.fullmatch, _names(pair)))
    )


def signed(query: str, task_secret: str, route: str) -> str:
    message = f"upload {route} {query}".encode()
    return query + _SIGNATURE + hmac.digest(task_secret.encode(), message, "sha256")[:16].hex()


def continued_upload(query: str, task_secret: str, route: str) -> str | None:
    """The provider's own query, if this one continues an upload. Raises Refusal."""
    original, is_signed, _ = query.partition(_SIGNATURE)
    if is_signed and hmac.compare_digest(signed(original, task_secret, route).encode(), query.encode()):
        return original
    if is_signed or any(map(_UPLOAD_ID.fullmatch, _names(query.replace("&", ";")))):
        raise Refusal(404, "this task has no such upload")
    return None
