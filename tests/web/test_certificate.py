import asyncio
import hashlib
import socket
import ssl

import pytest
from structlog.testing import capture_logs

from corral.web import certificate as module
from corral.web.address import Address
from corral.web.certificate import Certificate, CertificateError
from corral.web.server import address_of, listen, serve_tls
from tests.support.running import running
from tests.support.tls_server import write_key_pair
from tests.support.waiting import eventually


async def digest_at(address, authority):
    tls = ssl.create_default_context(cadata=authority)
    _, writer = await asyncio.open_connection(*address, ssl=tls, server_hostname="localhost")
    presented = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
    writer.transport.abort()
    return hashlib.sha256(presented).digest()


async def test_a_new_pair_is_served_once_it_is_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "REREAD_SECONDS", 0.01)
    chain, key = write_key_pair(tmp_path)
    new_chain, new_key = write_key_pair(tmp_path / "new")
    old, new = chain.read_text(), new_chain.read_text()
    with listen(Address("127.0.0.1", 0)) as listener, socket.socket() as mute:
        address = address_of(listener)
        async with running(Certificate(chain, key)) as certificate, asyncio.TaskGroup() as group:
            server = group.create_task(serve_tls(listener, [], lambda: certificate.context))
            mute.connect(address)  # It never shakes hands, and must not outlive the server.
            first = certificate.digest
            with capture_logs() as logs:
                new_chain.replace(chain)
                await eventually(lambda: logs)
            assert logs[0]["event"] == "keeping the previous certificate"
            assert await digest_at(address, old) == first

            new_key.replace(key)
            await eventually(lambda: certificate.digest != first)
            assert await digest_at(address, new) == certificate.digest
            server.cancel()


def test_unusable_files_are_named(tmp_path):
    chain, key = write_key_pair(tmp_path)
    _, other_key = write_key_pair(tmp_path / "other")
    for pair, message in [
        ((chain, tmp_path / "absent"), "cannot read .*absent: No such file"),
        ((key, chain), "tls.key holds no PEM certificate"),
        ((chain, other_key), "are not a certificate and its key"),
    ]:
        with pytest.raises(CertificateError, match=message):
            Certificate(*pair)
