"""Queues and settings from YuniKorn's ConfigMaps, on a real API server."""

import asyncio
import base64
import gzip
import json
import sys
import time

import pytest
from structlog.testing import capture_logs

from corral.config.problems import ConfigError
from corral.engine.engine import Engine
from corral.engine.events import Configured
from corral.service import configuration
from tests.support.cluster import open_cluster
from tests.support.manifests import YUNIKORN, config_map, deployment, namespace, node, pod
from tests.support.proxy import open_proxy
from tests.support.scheduler import fetch, metrics, open_program, scheduler_for
from tests.support.waiting import eventually

VALID = "corral_config_valid"
APPLIED = 'corral_config_reloads_total{result="applied"}'
REFUSED = 'corral_config_reloads_total{result="refused"}'


def queues(**cores):
    """A `queues.yaml` with one queue for each keyword, limited to that many cores."""
    children = "".join(
        f"          - {{name: {name}, resources: {{max: {{vcore: {limit}}}}}}}\n"
        for name, limit in cores.items()
    )
    return (
        "partitions:\n  - name: default\n    queues:\n      - name: root\n"
        f"        submitacl: '*'\n        queues:\n{children}"
    )


def member(name, queue="root.ml", **options):
    return pod(name, app=name, queue=queue, **options)


async def held_by_quota(cluster, target, queue):
    return await cluster.condition(
        target, "PodScheduled", "False", reason="SchedulingSkipped", message=queue
    )


async def metric_reaches(scheduler, series, value):
    async def reached():
        current = await metrics(scheduler.address)
        return current[series] == value and current

    return await eventually(reached)


async def test_a_queues_maximum_applies_from_the_start_and_follows_a_reload(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1", cpu=16))
        configs = await cluster.create(config_map({"queues.yaml": queues(ml=1)}))
        await cluster.create(member("first"))
        async with scheduler_for(cluster) as scheduler:
            await cluster.node_of("first")
            await held_by_quota(cluster, await cluster.create(member("second")), "root.ml")
            found = await metrics(scheduler.address)
            assert (found[VALID], found[APPLIED], found[REFUSED]) == (1, 0, 0)

            await cluster.patch(configs, {"data": {"queues.yaml": queues(ml=2)}})
            await cluster.node_of("second")
            await metric_reaches(scheduler, APPLIED, 1)


async def test_gzipped_configs_override_the_defaults_until_they_are_deleted(control_plane):
    packed = base64.b64encode(gzip.compress(queues(ml=1).encode())).decode()
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1", cpu=16))
        await cluster.create(config_map({"queues.yaml": queues(ml=8)}, name="yunikorn-defaults"))
        configs = await cluster.create(config_map({}) | {"binaryData": {"queues.yaml.gz": packed}})
        async with scheduler_for(cluster):
            await cluster.node_of(await cluster.create(member("first")))
            await held_by_quota(cluster, await cluster.create(member("second")), "root.ml")

            await cluster.delete(configs)
            await cluster.node_of("second")


async def test_an_invalid_configuration_fails_the_start(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create(config_map({"queues.yaml": queues(ml="8gi")}))
        await cluster.create_all([node("n1"), pod("train")])
        with pytest.raises(ConfigError, match=r"yunikorn-configs, key queues\.yaml, line 7"):
            await scheduler_for(cluster).start()
        assert "nodeName" not in (await cluster.get("train"))["spec"]


async def test_an_invalid_reload_is_refused_whole_with_a_log_a_metric_and_an_event(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1", cpu=16))
        configs = await cluster.create(config_map({"queues.yaml": queues(ml=1)}))
        async with scheduler_for(cluster) as scheduler:
            with capture_logs() as logs:
                half_valid = {"queues.yaml": queues(ml=8), "kubernetes.qps": "plenty"}
                await cluster.patch(configs, {"data": half_valid})
                event = await cluster.event(configs, "ConfigurationRefused", message="plenty")
            assert event["type"] == "Warning"
            assert event["involvedObject"]["uid"] == configs["metadata"]["uid"]
            (entry,) = [entry for entry in logs if entry["log_level"] == "error"]
            assert "kubernetes.qps" in entry["cause"]
            found = await metrics(scheduler.address)
            assert (found[VALID], found[APPLIED], found[REFUSED]) == (0, 0, 1)
            assert await fetch(scheduler.address, "/readyz") == (200, "ok\n")

            await cluster.node_of(await cluster.create(member("first")))
            await held_by_quota(cluster, await cluster.create(member("second")), "root.ml")

            await cluster.patch(configs, {"data": {"kubernetes.qps": None}})
            await cluster.node_of("second")
            await metric_reaches(scheduler, VALID, 1)


async def test_warnings_are_logged(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create(config_map({"service.schedulingInterval": "2s"}))
        with capture_logs() as logs:
            async with scheduler_for(cluster):
                pass
    (entry,) = [entry for entry in logs if entry["event"] == "configuration warning"]
    assert "service.schedulingInterval" in entry["problem"]


async def test_scheduling_goes_on_while_a_reload_is_parsed(control_plane, monkeypatch):
    load, parsing, bound = configuration.load_configuration, [], []

    def load_slowly(*arguments, **options):
        parsing.append(True)
        deadline = time.monotonic() + 30
        while not bound and time.monotonic() < deadline:
            time.sleep(0.005)
        parsing.clear()
        return load(*arguments, **options)

    async with open_cluster(control_plane) as cluster, scheduler_for(cluster) as scheduler:
        monkeypatch.setattr(configuration, "load_configuration", load_slowly)
        await cluster.create_all([node("n1"), config_map({"log.level": "info"})])
        await eventually(lambda: parsing)
        await cluster.node_of(await cluster.create(pod("train")))

        stop = asyncio.create_task(scheduler.stop())
        await eventually(lambda: not scheduler.running)
        assert parsing
        bound.append(True)
        await stop


async def test_the_request_rate_is_limited_as_configured(control_plane):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await cluster.create(config_map({"kubernetes.qps": "20", "kubernetes.burst": "1"}))
        await cluster.create(node("n1", cpu=16))
        async with scheduler_for(cluster, proxy):
            began = time.monotonic()
            for created in await cluster.create_all(pod(f"p{number}") for number in range(11)):
                await cluster.node_of(created)
        assert proxy.seen("POST", "/binding")[-1].at - began >= 10 / 20


@pytest.mark.parametrize(("value", "reservations"), [("true", False), ("false", True)])
async def test_the_environment_can_turn_reservations_off(
    control_plane, monkeypatch, value, reservations
):
    apply, options = Engine.apply, []

    def record(engine, events, now):
        options.extend(it.configuration.options for it in events if isinstance(it, Configured))
        apply(engine, events, now)

    monkeypatch.setattr(Engine, "apply", record)
    monkeypatch.setenv("DISABLE_RESERVATION", value)
    async with open_cluster(control_plane) as cluster, scheduler_for(cluster):
        await cluster.create(config_map({"log.level": "warn"}))
        await eventually(lambda: len(options) == 2)
    assert [it.reservations for it in options] == [reservations] * 2


async def test_a_namespaces_quota_applies_and_is_lifted_at_once(control_plane):
    def set_quota(quota):
        annotations = {f"{YUNIKORN}namespace.quota": quota and json.dumps(quota)}
        return cluster.patch(
            namespace(cluster.namespace), {"metadata": {"annotations": annotations}}
        )

    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1", cpu=16))
        await set_quota({"cpu": "1"})
        queue = f"root.{cluster.namespace}"
        async with scheduler_for(cluster):
            await cluster.node_of(await cluster.create(pod("first")))
            await held_by_quota(cluster, await cluster.create(pod("second")), queue)

            await set_quota({"cpu": "2"})
            await cluster.node_of("second")
            await held_by_quota(cluster, await cluster.create(pod("third")), queue)

            await set_quota(None)
            await cluster.node_of("third")


async def test_a_rejected_applications_pods_fail_with_the_cause(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create_all([node("n1"), config_map({"queues.yaml": queues(ml=4)})])
        await cluster.create_all(pod(name, app="lost", queue="root.nowhere") for name in "ab")
        async with scheduler_for(cluster):
            for name in "ab":
                status = (await cluster.phase(name, "Failed"))["status"]
                assert status["reason"] == "ApplicationRejected"
                assert "root.nowhere" in status["message"]
                await cluster.event(name, "ApplicationFailed", message="root.nowhere")
            await cluster.node_of(await cluster.create(member("welcome")))


async def test_only_pods_within_quota_are_unschedulable_and_the_marks_stay_current(control_plane):
    async def marks_are(unschedulable, skipped):
        async def agree():
            pods = await cluster.list("Pod")
            conditions = [c for it in pods for c in it["status"].get("conditions", ())]
            reasons = sorted(it.get("reason", "") for it in conditions)
            return reasons == ["SchedulingSkipped"] * skipped + ["Unschedulable"] * unschedulable

        await eventually(agree)

    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("small", cpu=1))
        configs = await cluster.create(config_map({"queues.yaml": queues(ml=4)}))
        await cluster.create_all(member(f"p{number}", cpu=2) for number in range(5))
        async with scheduler_for(cluster):
            await marks_are(unschedulable=2, skipped=3)
            for waiting in await cluster.list("Pod"):
                (condition,) = waiting["status"]["conditions"]
                assert condition["reason"] == "Unschedulable" or "root.ml" in condition["message"]

            await cluster.patch(configs, {"data": {"queues.yaml": queues(ml=8)}})
            await marks_are(unschedulable=4, skipped=1)
            await cluster.patch(configs, {"data": {"queues.yaml": queues(ml=2)}})
            await marks_are(unschedulable=1, skipped=4)


async def test_a_restart_rebuilds_each_queues_usage(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create_all([node("n1", cpu=16), config_map({"queues.yaml": queues(ml=2)})])
        # Older and listed earlier than the pods that fill the queue.
        await cluster.create(member("a-waiting", schedulingGates=[{"name": "example.com/hold"}]))
        scheduler = scheduler_for(cluster)
        async with scheduler:
            for running in await cluster.create_all([member("y"), member("z")]):
                await cluster.node_of(running)
        await cluster.patch("a-waiting", {"spec": {"schedulingGates": None}})

        async with scheduler:
            await held_by_quota(cluster, "a-waiting", "root.ml")
            await cluster.finish("z")
            await cluster.node_of("a-waiting")


async def test_guarantees_beyond_the_cluster_get_a_warning_while_they_last(control_plane, tmp_path):
    series, text = "corral_config_overguaranteed", queues(a=3, b=3).replace("max", "guaranteed")
    short = "guarantees add up to cpu 6, but the cluster has 4"
    async with open_cluster(control_plane) as cluster:
        await cluster.create_all([node("n1"), config_map({"queues.yaml": text})])
        (file := tmp_path / "queues.yaml").write_text(text)
        command = (sys.executable, "-m", "corral", "validate", file)
        async with open_program(*command, "--kubeconfig", cluster.kubeconfig, env=None) as validate:
            assert (await validate.exit_status(), short in validate.output) == (0, True)

        with capture_logs() as logs:
            async with scheduler_for(cluster) as scheduler:
                await metric_reaches(scheduler, series, 1)
                _, health = await fetch(scheduler.address, "/ws/v1/scheduler/healthcheck")
                assert (json.loads(health)["Healthy"], short in health) == (True, True)
                _, config = await fetch(scheduler.address, "/api/v1/config")
                assert short in json.loads(config)["warnings"][0]["text"]
                second = await cluster.create(node("n2"))
                await metric_reaches(scheduler, series, 0)
                await cluster.delete(second)
                await metric_reaches(scheduler, series, 1)
                await cluster.patch(config_map({}), {"data": {"queues.yaml": queues(a=3)}})
                await metric_reaches(scheduler, series, 0)
        assert len([it for it in logs if short in it.get("problem", "")]) == 2


async def test_a_deployment_with_a_mistyped_queue_waits_for_the_queue(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create_all([node("n1"), config_map({"queues.yaml": queues(ml=1)})])
        async with scheduler_for(cluster):
            await cluster.create(deployment("web", app="web", queue="root.typo"))
            [paused, *_] = await eventually(
                lambda: cluster.list("Event", fields="reason=Scheduling,type=Warning")
            )
            assert "will be failed after a pause" in paused["message"]
            await cluster.patch(config_map({}), {"data": {"queues.yaml": queues(typo=1)}})
            await eventually(lambda: cluster.list("Pod", fields="status.phase=Running"))
            assert len(await cluster.list("Pod")) <= 3


async def test_a_running_job_regains_its_queue_and_an_edited_label_is_answered(control_plane):
    async with open_cluster(control_plane) as cluster:
        old = pod("old", app="job", queue="root.ml", nodeName="n1")
        await cluster.create_all([node("n1"), old, config_map({"queues.yaml": queues(other=1)})])
        async with scheduler_for(cluster) as scheduler:
            await cluster.node_of(await cluster.create(pod("new", app="job", queue="root.ml")))
            await cluster.patch(config_map({}), {"data": {"queues.yaml": queues(ml=2, other=1)}})
            await metric_reaches(scheduler, APPLIED, 1)
            late = await cluster.create(pod("late", app="job", queue="root.ml"))
            await held_by_quota(cluster, late, "root.ml")
            await cluster.patch(late, {"metadata": {"labels": {f"{YUNIKORN}queue": "root.other"}}})
            await cluster.event(late, "Scheduling", message="the change of queue to root.other")


async def test_a_mistyped_namespace_quota_gets_an_event_and_lifts_no_limit(control_plane):
    async with open_cluster(control_plane) as cluster, scheduler_for(cluster):
        ours, key = namespace(cluster.namespace), f"{YUNIKORN}namespace.quota"
        for text in ('{"cpu": "1"}', '{"cpu": "2"'):
            await cluster.patch(ours, {"metadata": {"annotations": {key: text}}})
        event = await cluster.event(ours, "InvalidAnnotation", message="last good limit stays")
        assert (event["type"], key in event["message"]) == ("Warning", True)
        await cluster.create_all([node("n1"), pod("p", cpu=2)])
        await held_by_quota(cluster, "p", f"root.{cluster.namespace}")
