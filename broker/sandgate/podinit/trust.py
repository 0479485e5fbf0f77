"""The authorities that a sandbox trusts, in the forms that its clients read."""

import binascii
import os
from pathlib import Path

from sandgate.contract import trust_files
from sandgate.podinit.endpoint import InitError
from sandgate.podinit.java import key_store

BEGIN, END = b"-----BEGIN CERTIFICATE-----", b"-----END CERTIFICATE-----"
# Debian, Red Hat and Alpine. Asking the ssl module would take longer than the rest of this step.
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)


def files(authority: bytes, also_trust: Path | None) -> dict[str, bytes]:
    """Raises OSError."""
    added = certificates(authority, "the broker's authority") if authority else {}
    if also_trust:
        added |= certificates(also_trust.read_bytes(), "egress.caConfigMap")
    public = public_bundle()
    # Most clients take their variable's file in place of the system's, not beside it.
    everything = certificates(public.read_bytes(), str(public)) | added
    return {
        trust_files.BUNDLE: b"".join(everything.values()),
        trust_files.ADDED: b"".join(added.values()),
        trust_files.KEY_STORE: key_store(list(everything), trust_files.KEY_STORE_PASSWORD),
    }


def public_bundle() -> Path:
    for name in (os.environ.get("SSL_CERT_FILE", ""), *SYSTEM_BUNDLES):
        if os.path.isfile(name):
            return Path(name)
    raise InitError("the broker image has no public authorities: give its base image ca-certificates")


def certificates(text: bytes, source: str) -> dict[bytes, bytes]:
    """The PEM of each, by its DER. Whatever else the text holds, such as a private key, is left out."""
    found = {}
    for block in text.split(BEGIN)[1:]:
        lines = block.partition(END)[0].split()
        try:
            der = binascii.a2b_base64(b"".join(lines), strict_mode=True)
        except binascii.Error:
            der = b""
        if not is_one_sequence(der):  # Java would then trust nothing at all
            raise InitError(f"{source} holds a damaged certificate")
        found[der] = b"\n".join([BEGIN, *lines, END, b""])
    if not found:
        raise InitError(f"{source} holds no certificate in PEM")
    return found


def is_one_sequence(der: bytes) -> bool:
    if len(der) < 0x80 or der[0] != 0x30 or der[1] <= 0x80:
        return False
    start = 2 + der[1] - 0x80
    return len(der) == start + int.from_bytes(der[2:start])
