from prometheus_client.parser import text_string_to_metric_families

from tests.engine.harness import queue, tree
from tests.support.scheduler import fetch, metrics
from tests.support.web import WebHarness, open_site


async def test_waiting_time_by_queue_and_a_removed_queues_series_go_with_it():
    h = WebHarness()
    h.nodes(1)
    h.pods("job", 2, cpu=4, duration=20)
    async with open_site(h) as site:
        assert (await metrics(site.address))['corral_queue_waiting_pods{queue="root.team"}'] == 1
        h.wait(45)
        found = await metrics(site.address)
        assert found['corral_queue_wait_seconds_bucket{queue="root.team",le="10"}'] == 1
        assert found['corral_queue_wait_seconds_bucket{queue="root.team",le="30"}'] == 2
        assert found['corral_queue_wait_seconds_sum{queue="root.team"}'] == 20
        allocated = 'yunikorn_queue_resource{queue="root.team",resource="vcore",state="allocated"}'
        assert found[allocated] == 0
        h.wait(60)
        found = await metrics(site.address)
    assert not [series for series in found if "team" in series]
    assert found['yunikorn_scheduler_application_total{state="completed"}'] == 1


async def test_names_that_become_alike_share_one_family():
    h = WebHarness(tree(queue("ml-lab"), queue("ml_lab")))
    h.node("n1", gpu=2, **{"nvidia_com/gpu": 1, 'odd"\\\n': 1})
    h.pod("one", app="one", queue="root.ml-lab", gpu=1)
    h.pod("two", app="two", queue="root.ml_lab")
    async with open_site(h) as site:
        found, (_, text) = await metrics(site.address), await fetch(site.address, "/ws/v1/metrics")
    assert found['yunikorn_root_ml_lab_queue_container{state="allocated"}'] == 2
    assert found['yunikorn_scheduler_nvidia_com_gpu_node_usage_total{range="(40%,50%]"}'] == 1
    types = [line for line in text.splitlines() if line.startswith("# TYPE")]
    assert len(types) == len(set(types))
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
    assert len(samples) == len(found)
    assert 'odd"\\\n' in {each.labels.get("resource") for each in samples}


async def test_nodes_are_counted_by_state():
    h = WebHarness()
    h.nodes(3)
    h.node("n1", cordoned=True)
    h.node("n2", cordoned=True)
    h.cluster.remove_node("n2")
    async with open_site(h) as site:
        found = await metrics(site.address)
    states = ("active", "draining", "decommissioned")
    assert [found[f'yunikorn_scheduler_node{{state="{state}"}}'] for state in states] == [2, 1, 1]
