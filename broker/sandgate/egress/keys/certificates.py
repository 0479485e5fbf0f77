"""The certificates that an authority signs: a host's, its successor's and its own."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from sandgate.contract.hosts import is_address

HOST_LIFETIME = timedelta(days=30)
CLOCK_SKEW = timedelta(days=1)
_SIGNS_CERTIFICATES = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
_SIGNS_HANDSHAKES = x509.KeyUsage(True, False, False, False, False, False, False, False, False)

type PrivateKey = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey


def pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(serialization.Encoding.PEM).decode()


def private_pem(key: PrivateKey) -> str:
    form = serialization.PrivateFormat.PKCS8
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode()


def _extension[T: x509.ExtensionType](certificate: x509.Certificate, kind: type[T]) -> T | None:
    return next((each.value for each in certificate.extensions if isinstance(each.value, kind)), None)


class Signer(NamedTuple):
    certificate: x509.Certificate
    key: PrivateKey

    @classmethod
    def parse(cls, certificate_pem: bytes, key_pem: bytes) -> Signer:
        """Raises ValueError, whose text quotes neither."""
        try:
            certificate = x509.load_pem_x509_certificates(certificate_pem)[0]
        except ValueError:
            raise ValueError("cert_file holds no PEM certificate") from None
        try:
            # The check takes up to a second for RSA, and is for keys from strangers.
            key = serialization.load_pem_private_key(key_pem, None, unsafe_skip_rsa_key_validation=True)
        except ValueError, TypeError, UnsupportedAlgorithm:
            key = None
        if not isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey):
            raise ValueError("key_file must hold an RSA, ECDSA or Ed25519 key, in PEM with no password")
        if key.public_key() != certificate.public_key():
            raise ValueError("key_file is not the key of cert_file")
        constraints = _extension(certificate, x509.BasicConstraints)
        if not (constraints and constraints.ca):
            raise ValueError("cert_file is not an authority's (cert-manager needs isCA: true)")
        return cls(certificate, key)

    @property
    def has_expired(self) -> bool:
        return self.certificate.not_valid_after_utc < datetime.now(UTC)

    @property
    def key_identifier(self) -> x509.SubjectKeyIdentifier:
        own = _extension(self.certificate, x509.SubjectKeyIdentifier)
        return own or x509.SubjectKeyIdentifier.from_public_key(self.key.public_key())

    @property
    def is_root(self) -> bool:
        return self.certificate.subject == self.certificate.issuer

    def anchor(self) -> x509.Certificate:
        """What a sandbox trusts. OpenSSL wants a root, Python a strict one, and a successor a level more."""
        certificate = self.certificate
        constraints = certificate.extensions.get_extension_for_class(x509.BasicConstraints)
        is_strict = all(_extension(certificate, kind) for kind in (x509.KeyUsage, x509.SubjectKeyIdentifier))
        if self.is_root and is_strict and constraints.critical and constraints.value.path_length is None:
            return certificate
        return self.vouch_for(self)

    def vouch_for(self, other: Signer) -> x509.Certificate:
        critical = (
            x509.BasicConstraints(ca=True, path_length=None),
            _SIGNS_CERTIFICATES,
            *filter(None, [_extension(other.certificate, x509.NameConstraints)]),
        )
        ends = min(self.certificate.not_valid_after_utc, other.certificate.not_valid_after_utc)
        subject, key = other.certificate.subject, other.key.public_key()
        return self._sign(subject, key, ends, critical, [other.key_identifier])

    def for_host(self, host: str, key: CertificatePublicKeyTypes) -> x509.Certificate:
        name = x509.IPAddress(ip_address(host)) if is_address(host) else x509.DNSName(host)
        return self._sign(
            x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, "Sandgate opened host")]),
            key,
            datetime.now(UTC) + HOST_LIFETIME,
            [x509.BasicConstraints(ca=False, path_length=None), _SIGNS_HANDSHAKES],
            [x509.SubjectAlternativeName([name]), x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])],
        )

    def _sign(
        self,
        subject: x509.Name,
        key: CertificatePublicKeyTypes,
        ends: datetime,
        critical: Iterable[x509.ExtensionType],
        others: Iterable[x509.ExtensionType],
    ) -> x509.Certificate:
        builder = x509.CertificateBuilder(
            self.certificate.subject,
            subject,
            key,
            x509.random_serial_number(),
            datetime.now(UTC) - CLOCK_SKEW,
            ends,
        )
        for extension in critical:
            builder = builder.add_extension(extension, critical=True)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(self.key_identifier)
        for extension in (*others, issuer):
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(
            self.key, None if isinstance(self.key, ed25519.Ed25519PrivateKey) else hashes.SHA256()
        )
