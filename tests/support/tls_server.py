"""A small HTTPS server that says who called, for credentials that the real one cannot take."""

import asyncio
import json
import ssl
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def self_signed(name):
    """Return a certificate for a user or host, and its key, as PEM text."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject, now = x509.Name.from_rfc4514_string(f"CN={name}"), datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(
            subject, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1)
        )
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    key_pem = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return certificate.public_bytes(pem).decode(), key_pem.decode()


def write_key_pair(folder, name="localhost"):
    """Write a new self-signed certificate and its key, and return their paths."""
    folder.mkdir(exist_ok=True)
    paths = folder / "tls.crt", folder / "tls.key"
    for path, text in zip(paths, self_signed(name), strict=True):
        path.write_text(text)
    return paths


@asynccontextmanager
async def serve(handle, tls=None):
    """Call `handle(reader, writer)` for each connection to the loopback port that this gives."""
    handlers = set()

    async def connected(reader, writer):
        handlers.add(asyncio.current_task())
        try:
            with suppress(OSError, EOFError, asyncio.CancelledError):
                await handle(reader, writer)
        finally:
            writer.transport.abort()

    server = await asyncio.start_server(connected, "127.0.0.1", 0, ssl=tls)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        for handler in handlers:
            handler.cancel()
        await asyncio.gather(*handlers)


@dataclass
class WhoAmI:
    cluster: dict = field(default_factory=dict)  # For a kubeconfig.
    refused: set = field(default_factory=set)  # Callers that get a 401.

    async def handle(self, reader, writer):
        """Answer each GET with its path and the caller: a token or a certificate's name."""
        while True:
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            caller = dict(line.split(": ", 1) for line in lines).get("Authorization", "")
            if certificate := writer.get_extra_info("peercert"):
                caller = certificate["subject"][0][0][1]
            caller = caller.removeprefix("Bearer ")
            body = json.dumps({"caller": caller, "path": first.split()[1]})
            status = 401 if caller in self.refused else 200
            head = f"HTTP/1.1 {status} -\r\nContent-Length: {len(body)}\r\n\r\n"
            writer.write((head + body).encode())


@asynccontextmanager
async def open_who_am_i(folder, trusted=()):
    """Run a `WhoAmI` under the name api.test, which accepts the `trusted` client certificates."""
    certificate, key = self_signed("api.test")
    (folder / "server.crt").write_text(certificate)
    (folder / "server.key").write_text(key)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "server.crt", folder / "server.key")
    if trusted:
        tls.verify_mode = ssl.CERT_OPTIONAL
        tls.load_verify_locations(cadata="".join(trusted))
    server = WhoAmI()
    async with serve(server.handle, tls) as port:
        server.cluster = {
            "server": f"https://127.0.0.1:{port}",
            "tls-server-name": "api.test",
            "certificate-authority": str(folder / "server.crt"),
        }
        yield server


def kubeconfig_with(folder, cluster, user=None):
    """Write a kubeconfig of one cluster and one user, each given as its fields."""
    config = {
        "current-context": "main",
        "contexts": [{"name": "main", "context": {"cluster": "one", "user": "me"}}],
        "clusters": [{"name": "one", "cluster": cluster}],
        "users": [{"name": "me", "user": user}],
    }
    path = folder / "kubeconfig"
    path.write_text(json.dumps(config))
    return path
