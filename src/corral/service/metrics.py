"""The Prometheus metrics of the process and the ConfigMaps. The web layer has the rest."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from corral.service.configuration import ConfigKeeper
from corral.web.rest.exposition import family


def render(config: ConfigKeeper | None) -> bytes:
    """Use a registry of our own, and leave the host program's alone."""
    registry = CollectorRegistry()
    registry.register(_ConfigCollector(config))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


def render_role(*, leads: bool) -> bytes:
    meaning = "1 on the replica that schedules, and 0 on a standby."
    return "".join(family("corral_leader", "gauge", meaning, [("", int(leads))])).encode()


def render_shortfall(resources: int) -> bytes:
    meaning = "How many resources the queues are guaranteed more of than the cluster has."
    rows = [("", resources)]
    return "".join(family("corral_config_overguaranteed", "gauge", meaning, rows)).encode()


class _ConfigCollector(Collector):
    def __init__(self, config: ConfigKeeper | None) -> None:
        self._config = config

    def collect(self) -> Iterator[Metric]:
        config = self._config
        if config is None or config.valid is None:
            return
        yield GaugeMetricFamily(
            "corral_config_valid",
            "1 if the ConfigMaps are valid, and 0 if an older configuration stays in force.",
            value=config.valid,
        )
        reloads = CounterMetricFamily(
            "corral_config_reloads",
            "Changes to the ConfigMaps: applied or refused.",
            labels=["result"],
        )
        for result, count in config.reloads.items():
            reloads.add_metric([result], count)
        yield reloads
