"""The server's certificate, from files that may be replaced while it runs."""

import asyncio
import hashlib
import re
import ssl
from pathlib import Path

import structlog

REREAD_SECONDS = 2.0

_FIRST = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)

log = structlog.get_logger()


class CertificateError(OSError):
    """The files are missing, or are not a certificate and its key."""


class Certificate:
    """Raises `CertificateError` if the files are unusable at first. Later the last pair stays."""

    def __init__(self, chain: Path, key: Path) -> None:
        self._chain, self._key = chain, key
        self._content = self._read()
        self.context, self.digest = self._load(self._content)

    async def run(self) -> None:
        """Follow the files until cancelled. Open connections keep what they were given."""
        complaint = None
        while True:
            await asyncio.sleep(REREAD_SECONDS)
            try:
                if (content := self._read()) != self._content:
                    self.context, self.digest = self._load(content)
                    self._content = content
                    log.info("certificate reloaded", sha256=self.digest.hex())
                complaint = None
            except CertificateError as error:
                if complaint != str(error):
                    log.warning("keeping the previous certificate", cause=str(error))
                complaint = str(error)

    def _read(self) -> tuple[bytes, bytes]:
        try:
            return self._chain.read_bytes(), self._key.read_bytes()
        except OSError as error:
            raise CertificateError(f"cannot read {error.filename}: {error.strerror}") from None

    def _load(self, content: tuple[bytes, bytes]) -> tuple[ssl.SSLContext, bytes]:
        first = _FIRST.search(content[0])
        if first is None:
            raise CertificateError(f"{self._chain} holds no PEM certificate")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            # Without a password, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(self._chain, self._key, password=b"")
            return context, hashlib.sha256(ssl.PEM_cert_to_DER_cert(first[0].decode())).digest()
        except (OSError, ValueError):
            raise CertificateError(
                f"{self._chain} and {self._key} are not a certificate and its key "
                "in unencrypted PEM"
            ) from None
