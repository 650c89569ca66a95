"""Bad requests and the lifecycle, on a replica that follows the real API server."""

import asyncio
import io
import json
import os

import aiohttp
import psutil
import pytest
from structlog.testing import capture_logs

from corral.admission.reviews import DeniedError, read_request
from corral.admission.server import MAX_REVIEW_BYTES
from corral.admission.validation import Validator
from corral.kube.errors import KubeError
from tests.admission.installation import MUTATING, VALIDATING, open_installation, plain_pod
from tests.admission.requests import review
from tests.support.leaks import no_leaks
from tests.support.manifests import config_map
from tests.support.proxy import Hang, open_proxy
from tests.support.waiting import eventually

PROCESS = "admissionController.filtering.processNamespaces"


async def call(controller, path, body=None, content_type="application/json", **headers):
    async with (
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=False)) as session,
        session.request(
            "GET" if body is None else "POST",
            f"https://{controller.address}{path}",
            data=body and io.BytesIO(body),
            headers={"Content-Type": content_type, **headers},
        ) as reply,
    ):
        return reply.status, await reply.text()


async def response(controller, body, path="/mutate"):
    status, text = await call(controller, path, body)
    assert status == 200
    return json.loads(text)["response"]


def checkers():
    children = psutil.Process(os.getpid()).children()
    return [it for it in children if "corral.admission.checker" in " ".join(it.cmdline())]


async def test_bad_requests_are_refused_and_the_server_carries_on(control_plane):
    good = review(plain_pod("p"), namespace="default")
    padding = b"x" * MAX_REVIEW_BYTES
    async with open_installation(control_plane) as site, site.controller() as controller:
        assert (await call(controller, "/mutate", b""))[0] == 400
        assert (await call(controller, "/mutate", good, "text/plain"))[0] == 415
        assert (await call(controller, "/mutate", good, **{"Content-Encoding": "gzip"}))[0] == 400
        assert (await call(controller, "/other", good))[0] == 404
        too_large = "the review is larger than the limit of 8 MiB"
        assert await call(controller, "/mutate", padding + b"x") == (413, f"{too_large}\n")

        for path in ("/mutate", "/validate-conf"):
            for body in (b"{", b"[]", b"{}", b'{"request":null}', b"\xff\xfe", b"[" * 100_000):
                answer = await response(controller, body, path)
                assert (answer["uid"], answer["allowed"]) == ("yunikorn-invalid-body", False)
                assert answer["status"]["message"].startswith("body decode failed")

        # These keep their uid, or the API server would ignore the denial.
        deep = b'"deep":' + b"[" * 50_000 + b"]" * 50_000 + b',"spec"'
        for body, cause in [
            (good.replace(b"main", padding), too_large),
            (good.replace(b'"spec"', deep), "body decode failed"),
            (review(plain_pod("p", labels={"a": 1})), "request.object.metadata.labels"),
            (review(plain_pod("p"), operation="UPDATE"), "request.oldObject"),
        ]:
            answer = await response(controller, body)
            assert (answer["uid"], answer["allowed"]) == ("review-1", False)
            assert cause in answer["status"]["message"]

        reader, writer = await asyncio.open_connection(*controller.address)
        writer.write(b"GET /healthz HTTP/1.1\r\n\r\n")
        assert not (await reader.read()).startswith(b"HTTP")
        writer.close()

        assert (await response(controller, good))["patchType"] == "JSONPatch"
        misspelt = review(config_map({"log.levl": "info"}), namespace=site.namespace)
        [warning] = (await response(controller, misspelt, "/validate-conf"))["warnings"]
        assert 'did you mean "log.level"?' in warning
        assert await call(controller, "/health") == (200, "OK\r\n")


async def test_a_stop_leaves_nothing_and_it_can_start_again(control_plane):
    async with open_installation(control_plane) as site:
        controller = site.controller()
        slow = review(config_map({"queues.yaml": "- a\n" * 200_000}), namespace=site.namespace)
        for _ in range(2):
            async with no_leaks():
                await asyncio.gather(controller.start(), controller.start())
                reader, silent = await asyncio.open_connection(*controller.address)
                checking = asyncio.create_task(call(controller, "/validate-conf", slow))
                await eventually(checkers)
                await asyncio.gather(controller.stop(), controller.stop())
                assert not checkers()
                assert await reader.read() == b""
                silent.close()
                await asyncio.gather(checking, return_exceptions=True)


async def test_probes_say_what_holds_a_start_up(control_plane):
    async with open_installation(control_plane) as site, open_proxy(control_plane) as proxy:
        rule = proxy.inject(Hang(), "GET", "priorityclasses")
        controller = site.controller(kubeconfig=proxy.kubeconfig)
        starting = asyncio.create_task(controller.start())
        try:
            await eventually(lambda: rule.hits)
            assert await call(controller, "/healthz") == (200, "ok\n")
            assert await call(controller, "/readyz") == (503, "not ready: reading the cluster\n")
            assert (await call(controller, "/mutate", review(plain_pod("p"))))[0] == 503
            assert await site.cluster.get(MUTATING) is None
            rule.release()
            await starting
            assert await call(controller, "/readyz") == (200, "ok\n")
        finally:
            await controller.stop()


async def test_a_start_without_rights_fails_and_unwinds(control_plane):
    async with open_installation(control_plane) as site:
        powerless = control_plane.kubeconfig_for("powerless", site.namespace)
        with pytest.raises(KubeError, match=r"cannot list \w+: .* 403 Forbidden"):
            await site.controller(kubeconfig=powerless).start()


async def test_a_stored_bad_expression_leaves_the_filters_as_they_were(control_plane):
    async with open_installation(control_plane, {PROCESS: "^default$"}) as site:
        with capture_logs() as logs:
            async with site.controller() as controller:
                # No replica is behind the Service, so the change is stored unchecked.
                await site.cluster.wait_for(VALIDATING, bool)
                await site.cluster.patch(config_map({}), {"data": {PROCESS: "^default$,(oops"}})
                await eventually(lambda: any("settings refused" in it["event"] for it in logs))
                for namespace, routed in [("default", True), ("kube-public", False)]:
                    answer = await response(controller, review(plain_pod("p"), namespace=namespace))
                    assert ("patch" in answer) == routed


async def test_a_check_that_takes_too_long_is_a_refusal(control_plane):
    async with open_installation(control_plane) as site:
        slow = review(config_map({"queues.yaml": "- a\n" * 200_000}), namespace=site.namespace)
        validator = Validator(site.cluster.client, site.namespace, timeout=0.05)
        with pytest.raises(DeniedError, match=r"could not be checked within 0\.05 s"):
            await validator.review(read_request(slow))
        assert not checkers()
