"""TLS contexts from a kubeconfig's certificates. Keys never touch the disk."""

import base64
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from corral.kube.errors import CredentialsError
from corral.kube.kubeconfig import Access


def read_pem(data: str, path: str, source: str) -> bytes:
    """Return a field's inline base64 `data`, else the file at `path`, else nothing."""
    try:
        if data:
            return base64.b64decode("".join(data.split()), validate=True)
        return Path(path).read_bytes() if path else b""
    except ValueError:
        raise CredentialsError(f"{source}-data is not base64") from None
    except OSError as error:
        raise CredentialsError(f"{source}: cannot read {path}: {error.strerror}") from None


def read_authority(access: Access) -> bytes:
    """Return the certificates that vouch for the server, or nothing to trust the system's."""
    return read_pem(
        access.cluster.certificate_authority_data,
        access.cluster.certificate_authority,
        f"{access.cluster_source}: certificate-authority",
    )


def make_context(
    access: Access, authority: bytes, certificate: bytes, key: bytes
) -> ssl.SSLContext:
    """Build a context that checks the server, and presents `certificate` if there is one."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # The authority need not be a root.
    if access.cluster.insecure_skip_tls_verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif access.cluster.certificate_authority or access.cluster.certificate_authority_data:
        try:
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise CredentialsError(
                f"{access.cluster_source}: certificate-authority holds no PEM certificate"
            ) from None
    else:
        context.load_default_certs()

    if certificate or key:
        try:
            with as_path(certificate) as certificate_path, as_path(key) as key_path:
                # Without a password, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(certificate_path, key_path, password=b"")
        except OSError:
            raise CredentialsError(
                f"{access.user_source}: the client certificate and key are not "
                "a matching pair in unencrypted PEM"
            ) from None
    return context


@contextmanager
def as_path(content: bytes) -> Iterator[str]:
    """Offer bytes through a pipe, since `ssl` loads keys only by path."""
    reader, writer = os.pipe()
    try:
        with os.fdopen(writer, "wb", buffering=0) as pipe:
            os.set_blocking(writer, False)  # Too much for the pipe is an error, not a hang.
            if pipe.write(content) != len(content):
                raise OSError("too large")
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)
