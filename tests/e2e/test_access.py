"""TLS and bearer tokens, with the real API server as the judge."""

import asyncio
import re
import ssl
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
import yaml

from corral.kube import lease, reviews
from corral.kube.lease import Timing
from corral.kube.network import open_session
from corral.kube.reviews import Reviewer
from corral.web import certificate, forwarding
from tests.support.checkout import CHECKOUT
from tests.support.cluster import open_cluster
from tests.support.manifests import node, pod
from tests.support.proxy import Answer, Hang, open_proxy
from tests.support.replicas import LEASE
from tests.support.scheduler import scheduler_for
from tests.support.tls_server import write_key_pair
from tests.support.waiting import eventually

PAGE = CHECKOUT / "docs/access.md"
QUEUES = "/api/v1/queues"


async def viewer_token(cluster):
    """A ServiceAccount's token, with the role that the page gives."""
    role = await cluster.create(
        yaml.safe_load(re.search(r"```yaml\n(.+?)```", PAGE.read_text(), re.S)[1])
    )
    await cluster.kubectl(
        *("create", "clusterrolebinding", "viewer", f"--clusterrole={role['metadata']['name']}"),
        f"--serviceaccount={cluster.namespace}:viewer",
    )
    token = cluster.control_plane.service_account_token("viewer", cluster.namespace)

    async def is_granted():
        reviewer = Reviewer(cluster.client)
        return await reviewer.allows(await reviewer.user_of(token), "get", "/metrics")

    await eventually(is_granted)
    return token


async def ask(scheduler, path, token=None, method="GET", header=None):
    """Return the status and the text. With TLS, only the scheduler's own certificate will do."""
    options, scheme = {}, "http"
    if authority := scheduler.settings.tls_cert:
        tls = ssl.create_default_context(cafile=authority)
        options, scheme = {"ssl": tls, "server_hostname": "localhost"}, "https"
    header = header or (token and f"Bearer {token}")
    async with (
        open_session() as http,
        http.request(
            method,
            f"{scheme}://{scheduler.address}{path}",
            headers={"Authorization": header} if header else {},
            **options,
        ) as reply,
    ):
        assert ("WWW-Authenticate" in reply.headers) == (reply.status == 401)
        return reply.status, await reply.text()


async def test_a_token_gets_what_its_roles_allow_and_no_more(control_plane):
    async with (
        open_cluster(control_plane) as cluster,
        scheduler_for(cluster, auth="kubernetes") as scheduler,
    ):
        viewer = await viewer_token(cluster)
        nobody = control_plane.service_account_token("nobody", cluster.namespace)

        async def statuses(path, method="GET"):
            tokens = (None, "wrong", nobody, viewer, control_plane.token)
            return [(await ask(scheduler, path, token, method))[0] for token in tokens]

        for path in ("/healthz", "/readyz", "/"):
            assert await statuses(path) == [200] * 5
        # Every user may get the API server's own /api/*, which must not open ours.
        for path in (QUEUES, "/%61pi/v1/queues", "/ws/v1/partitions", "/ws/v1/metrics", "/metrics"):
            assert await statuses(path) == [401, 401, 403, 200, 200], path
        assert await statuses("/debug/stack") == [401, 401, 403, 403, 200]
        assert await statuses("/ws/v1/stack") == [401, 401, 403, 403, 200]
        assert await statuses("/unknown") == [401, 401, 403, 403, 404]
        assert await statuses("/healthz", "POST") == [401, 401, 403, 403, 405]

        _, refusal = await ask(scheduler, QUEUES, nobody)
        assert f"{cluster.namespace}:nobody may not get the URL /corral{QUEUES}" in refusal
        for header in ("Bearer", f"Basic {viewer}", f"Bearer {viewer} more", "Bearer ünï"):
            assert (await ask(scheduler, QUEUES, header=header))[0] == 401
        assert (await ask(scheduler, QUEUES, header=f"bearer {viewer}"))[0] == 200


async def test_reviews_are_shared_kept_briefly_bounded_and_fail_closed(control_plane, monkeypatch):
    monkeypatch.setattr(reviews, "CAPACITY", 2)
    monkeypatch.setattr(reviews, "NO_SECONDS", 60)
    async with (
        open_cluster(control_plane) as cluster,
        open_proxy(control_plane) as proxy,
        scheduler_for(cluster, proxy, auth="kubernetes") as scheduler,
    ):

        async def cost(*tokens, status):
            before = len(proxy.seen("POST", "reviews"))
            replies = await asyncio.gather(*(ask(scheduler, QUEUES, it) for it in tokens))
            assert {reply[0] for reply in replies} == {status}
            return len(proxy.seen("POST", "reviews")) - before

        admin = control_plane.token
        proxy.inject(Answer(403), "POST", "tokenreviews")
        assert await cost(admin, status=503) == 1
        assert await cost(*[admin] * 10, status=200) == 2
        assert await cost("a", "a", status=401) == 1
        assert await cost("b", "c", status=401) == 2
        assert await cost("a", status=401) == 1
        assert await cost(admin, status=200) == 0

        monkeypatch.setattr(reviews, "NO_SECONDS", 0)
        assert await cost("d", "d", status=401) == 2
        monkeypatch.setattr(reviews, "TIMEOUT", 0.1)
        proxy.inject(Hang(), "POST", "reviews")
        assert (await ask(scheduler, QUEUES, "e"))[0] == 503


@pytest.fixture
def open_pair(control_plane, monkeypatch, tmp_path):
    monkeypatch.setattr(lease, "TIMING", Timing(renew_every=0.1, look_every=0.05))
    monkeypatch.setattr(certificate, "REREAD_SECONDS", 0.05)

    @asynccontextmanager
    async def open_pair():
        """A leader and a standby, each with a certificate of its own that names no address."""

        def replica(name):
            chain, key = write_key_pair(tmp_path / name)
            secured = {"tls_cert": chain, "tls_key": key, "auth": "kubernetes"}
            return scheduler_for(cluster, leader_elect=True, **secured)

        async with (
            open_cluster(control_plane) as cluster,
            replica("leader") as leader,
            replica("standby") as standby,
        ):
            yield cluster, leader, standby

    return open_pair


async def test_the_commands_reach_the_leader_through_a_standby_and_a_rotation(open_pair):
    async with open_pair() as (cluster, leader, standby):
        token = await viewer_token(cluster)
        await cluster.create_all([node("n1"), pod("huge", cpu=99, app="giant")])
        await cluster.condition("huge", "PodScheduled", "False")
        annotations = (await cluster.get(LEASE))["metadata"]["annotations"]
        write_key_pair(leader.settings.tls_cert.parent)
        await cluster.wait_for(LEASE, lambda it: it["metadata"]["annotations"] != annotations)
        assert (await ask(leader, QUEUES, token))[0] == 200

        async def corral(*arguments):
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "corral", *arguments),
                f"--server=https://{standby.address.replace('127.0.0.1', 'localhost')}",
                f"--ca-file={standby.settings.tls_cert}",
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={"CORRAL_TOKEN": token},
            )
            return (await process.communicate())[0].decode(), process.returncode

        explain = ("explain", f"{cluster.namespace}/huge")
        for (output, status), expected in zip(
            await asyncio.gather(corral(*explain), corral("apps"), corral("queues", "--token=no")),
            [("99", 0), ("giant", 0), ("does not accept this token", 1)],
            strict=True,
        ):
            assert (expected[0] in output, status) == (True, expected[1]), output


async def test_a_token_goes_only_to_the_certificate_that_the_lease_names(open_pair, monkeypatch):
    monkeypatch.setattr(forwarding, "PATIENCE_SECONDS", 0)
    async with open_pair() as (cluster, leader, standby):

        async def says(message):
            status, text = await ask(standby, QUEUES, cluster.control_plane.token)
            return status == 503 and message in text

        for published, message in [
            ({"address": leader.address, "sha256": "ab" * 32}, "has another certificate"),
            ({"address": leader.address}, "the leader serves no TLS"),
            ({"address": "not an address"}, "annotations do not give an address"),
            ({"address": "[nonsense]:1"}, "annotations do not give an address"),
            ({}, "started without --advertise"),
        ]:
            monkeypatch.setattr("corral.service.scheduler.card", lambda *_, it=published: it)
            await eventually(lambda message=message: says(message))
