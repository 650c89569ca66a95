"""Throwaway keys, certificates and kubeconfigs for one control plane."""

import json
import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_CA_NAME = "corral-sandbox"


@dataclass(frozen=True, slots=True, kw_only=True)
class Credentials:
    ca_file: Path
    certificate_file: Path
    key_file: Path
    service_account_key_file: Path
    token_file: Path
    token: str = field(repr=False)


def create_credentials(directory: Path) -> Credentials:
    """Write what an API server on 127.0.0.1 needs, with a random token for its administrator."""
    files = Credentials(
        ca_file=directory / "ca.crt",
        certificate_file=directory / "apiserver.crt",
        key_file=directory / "apiserver.key",
        service_account_key_file=directory / "service-accounts.key",
        token_file=directory / "tokens.csv",
        token=secrets.token_hex(24),
    )
    ca_key, server_key, account_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
    signing_only = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    authority = [x509.BasicConstraints(ca=True, path_length=0), signing_only]
    names = x509.SubjectAlternativeName(
        [x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("localhost")]
    )
    _write_private(files.ca_file, _certify(_CA_NAME, ca_key, ca_key, authority))
    _write_private(files.certificate_file, _certify("kube-apiserver", server_key, ca_key, [names]))
    _write_private(files.key_file, _serialize(server_key))
    _write_private(files.service_account_key_file, _serialize(account_key))
    _write_private(files.token_file, f"{files.token},admin,admin,system:masters\n".encode())
    return files


def write_kubeconfig(path: Path, *, server: str, ca_file: Path, token: str) -> Path:
    cluster = {"server": server, "certificate-authority": str(ca_file)}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
        "current-context": "sandbox",
    }
    _write_private(path, json.dumps(config, indent=2).encode())
    return path


def _certify(
    subject: str,
    key: ec.EllipticCurvePrivateKey,
    ca_key: ec.EllipticCurvePrivateKey,
    extensions: list[x509.ExtensionType],
) -> bytes:
    now = datetime.now(UTC)
    builder = (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={subject}"))
        .issuer_name(x509.Name.from_rfc4514_string(f"CN={_CA_NAME}"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=365))
        # From 3.13, Python refuses a chain that lacks key identifiers.
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), critical=False
        )
    )
    for extension in extensions:
        critical = not isinstance(extension, x509.SubjectAlternativeName)
        builder = builder.add_extension(extension, critical=critical)
    return builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _serialize(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


def _write_private(path: Path, content: bytes) -> None:
    path.touch(mode=0o600)
    path.write_bytes(content)
