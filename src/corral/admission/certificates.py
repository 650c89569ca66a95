"""Certificate authorities in YuniKorn's format, and the server certificates that they sign."""

import re
import ssl
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from corral.kube.tls import as_path

LIFETIME = timedelta(days=365)
RENEW_BEFORE = timedelta(days=90)

_CLOCK_SKEW = timedelta(minutes=5)
_PEM = serialization.Encoding.PEM
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_ORGANISATION = x509.NameAttribute(NameOID.ORGANIZATION_NAME, "yunikorn.apache.org")


@dataclass(frozen=True, slots=True, eq=False)
class Authority:
    certificate: x509.Certificate
    key: rsa.RSAPrivateKey

    @classmethod
    def create(cls, lifetime: timedelta = LIFETIME) -> Self:
        key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
        name = x509.Name([_ORGANISATION])
        draft = _draft(name, name, key.public_key(), datetime.now(UTC) + lifetime, authority=True)
        return cls(draft.sign(key, hashes.SHA256()), key)

    @classmethod
    def read(cls, certificate_pem: bytes, key_pem: bytes) -> Self | None:
        """Return None unless these are an authority's certificate and its own RSA key."""
        try:
            certificate = x509.load_pem_x509_certificate(certificate_pem)
            key = serialization.load_pem_private_key(key_pem, password=None)
            signs = certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
            matches = key.public_key() == certificate.public_key()
        except (ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound):
            return None
        usable = signs and matches
        return cls(certificate, key) if usable and isinstance(key, rsa.RSAPrivateKey) else None

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(_PEM)

    @property
    def key_pem(self) -> bytes:
        return _private_pem(self.key)

    @property
    def expiry(self) -> datetime:
        return self.certificate.not_valid_after_utc

    @property
    def is_due(self) -> bool:
        return self.expiry - datetime.now(UTC) < RENEW_BEFORE

    def server_context(self, hosts: Sequence[str]) -> ssl.SSLContext:
        """Issue a certificate for `hosts` that lasts as long as this authority."""
        key = ec.generate_private_key(ec.SECP256R1())  # A tenth of RSA's time for a handshake.
        subject = x509.Name([_ORGANISATION, x509.NameAttribute(NameOID.COMMON_NAME, "admission")])
        draft = _draft(
            subject, self.certificate.subject, key.public_key(), self.expiry, authority=False
        ).add_extension(x509.SubjectAlternativeName(map(x509.DNSName, hosts)), critical=False)
        with suppress(x509.ExtensionNotFound):  # Both authorities have the same name.
            ours = self.certificate.extensions.get_extension_for_class(x509.SubjectKeyIdentifier)
            signer = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(ours.value)
            draft = draft.add_extension(signer, critical=False)
        certificate = draft.sign(self.key, hashes.SHA256()).public_bytes(_PEM)

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        with as_path(certificate) as certificate_file, as_path(_private_pem(key)) as key_file:
            context.load_cert_chain(certificate_file, key_file)
        return context


def split_bundle(bundle: bytes) -> Iterator[bytes]:
    """Give each readable certificate of a bundle, spelt as `Authority.pem` would."""
    for block in _CERTIFICATE.findall(bundle):
        with suppress(ValueError, x509.InvalidVersion):
            yield x509.load_pem_x509_certificate(block).public_bytes(_PEM)


def join_bundle(certificates: Iterable[bytes]) -> bytes:
    return b"".join(dict.fromkeys(certificates))


def _draft(
    subject: x509.Name,
    issuer: x509.Name,
    key: rsa.RSAPublicKey | ec.EllipticCurvePublicKey,
    expiry: datetime,
    *,
    authority: bool,
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    return (
        x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number())
        .not_valid_before(datetime.now(UTC) - _CLOCK_SKEW)
        .not_valid_after(expiry)
        .add_extension(x509.BasicConstraints(ca=authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _private_pem(key: rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey) -> bytes:
    # For RSA this is PKCS#1, the only form that YuniKorn reads.
    form = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(_PEM, form, serialization.NoEncryption())
