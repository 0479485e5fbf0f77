"""Self-signed certificates, with what Python's strict verification demands of them."""

import secrets
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

LIFETIME = timedelta(days=3650)
CLOCK_SKEW = timedelta(hours=1)
SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


def authority() -> dict[str, str]:
    """With no limit on the path's length, since it will one day sign its successor."""
    # A name of its own, so that no client mistakes it for the authority that it replaces.
    name = f"Sandgate authority {secrets.token_hex(4)}"
    return self_signed(name, x509.BasicConstraints(ca=True, path_length=None), SIGNS_CERTIFICATES)


def server(host: str) -> dict[str, str]:
    return self_signed("Sandgate canary", x509.SubjectAlternativeName([x509.DNSName(host)]))


def self_signed(common_name: str, *critical: x509.ExtensionType) -> dict[str, str]:
    """As the entries of a TLS Secret."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])
    now = datetime.now(UTC)
    draft = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - CLOCK_SKEW, now + LIFETIME
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    for extension in critical:
        draft = draft.add_extension(extension, critical=True)
    pem = serialization.Encoding.PEM
    return {
        "tls.crt": draft.sign(key, hashes.SHA256()).public_bytes(pem).decode(),
        "tls.key": key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ).decode(),
    }
