import pytest

from corral.config.guarantees import promised, shortfalls
from corral.config.queues import parse_queues
from corral.model.policies import Namespace
from corral.model.resources import Resources

QUEUES = """
partitions:
  - name: default
    placementrules: [{name: %s, value: namespace, create: true}]
    queues:
      - name: org
        resources: {guaranteed: {vcore: 6}}
        queues:
          - {name: etl, resources: {guaranteed: {vcore: 2, nvidia.com/gpu: 1}}}
          - {name: web, resources: {guaranteed: {vcore: 3}}}
      - name: labs
        queues: [{name: ml, resources: {guaranteed: {vcore: 1, nvidia.com/gpu: 2}}}]
"""


@pytest.mark.parametrize(("rule", "cpu"), [("tag", 7500), ("fixed", 7000)])
def test_each_guarantee_counts_once(rule, cpu):
    half = Resources({"cpu": 500})
    namespaces = [Namespace(name=name, guaranteed=half) for name in ("shop", "etl")]
    partition = parse_queues(QUEUES % rule).partition
    assert promised(partition, namespaces) == {"cpu": cpu, "nvidia.com/gpu": 3}


def test_only_what_the_cluster_lacks_gets_a_warning():
    guaranteed = {"cpu": 8000, "memory": 2**31, "nvidia.com/gpu": 1}
    warnings = shortfalls(guaranteed, {"cpu": 8000, "memory": 2**30})
    assert list(warnings) == ["memory", "nvidia.com/gpu"]
    assert "add up to memory 2Gi, but the cluster has 1Gi" in warnings["memory"]
    assert shortfalls(guaranteed, {}) == {}
