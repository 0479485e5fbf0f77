"""A key of AWS's: three parts on one line."""

import re
from functools import lru_cache
from typing import NamedTuple

from sandgate.contract.key_text import KeyFileError, parse_key
from sandgate.contract.masking import Mask
from sandgate.egress.keys.credential import REMEMBERED_USERS, Credential
from sandgate.egress.keys.sources import Key


class AwsKey(NamedTuple):
    key_id: str
    secret: str
    session_token: str | None = None


class AwsCredential(Credential):
    def parse(self, content: bytes) -> str:
        key = parse_key(content)
        if not re.fullmatch(r"[^\s:/,]+:[^\s:]+(:[^\s:]+)?", key):
            raise KeyFileError("must hold ACCESS_KEY_ID:SECRET, or ACCESS_KEY_ID:SECRET:SESSION_TOKEN")
        return key

    def secrets_in(self, key: str) -> list[str]:
        return key.split(":")


@lru_cache(maxsize=REMEMBERED_USERS)
def masked_for_s3(key: Key) -> Key:
    """S3 explains a wrong signature with the signed headers, in spaced hexadecimal."""
    spelled = [token.hex(" ").encode() for token in key.value.split(b":")[2:]]
    return Key(key.value, Mask((), key.mask.replacements | {each: b"*" * len(each) for each in spelled}))
