import gzip
import logging

import pytest

from corral.config.configmaps import ConfigMapData, load_configuration
from corral.config.problems import ConfigError
from corral.config.values import DEFAULT_PARTITION, Options
from tests.support.memory import memory_capped


def queues(name):
    return f"partitions:\n- queues:\n  - name: {name}\n"


def load(data=None, binary=None, running=None):
    return load_configuration(None, ConfigMapData(data or {}, binary or {}), running=running)


def queue_name(loaded):
    return loaded.configuration.partition.root.children[0].name


def test_no_config_maps():
    loaded = load_configuration(None, None)
    assert loaded.configuration.partition == DEFAULT_PARTITION
    assert (loaded.configuration.options, loaded.warnings) == (Options(), ())
    assert loaded.configuration.document.partitions[0].queues[0].submitacl == "*"


@pytest.mark.parametrize("layers", range(1, 5))
def test_the_last_layer_wins(layers):
    sections = [
        {"queues.yaml": queues("q1"), "service.clusterId": "kept"},
        {"queues.yaml.gz": gzip.compress(queues("q2").encode())},
        {"queues.yaml": queues("q3")},
        {"queues.yaml.GZ": gzip.compress(queues("q4").encode())},
    ][:layers] + [{}] * (4 - layers)
    loaded = load_configuration(ConfigMapData(*sections[:2]), ConfigMapData(*sections[2:]))
    assert queue_name(loaded) == f"q{layers}"
    assert loaded.configuration.keys == {
        "queues.yaml": queues(f"q{layers}"),
        "service.clusterId": "kept",
    }


def test_an_empty_entry_overrides_with_the_default_queues():
    maps = ConfigMapData({"queues.yaml": queues("a")}), ConfigMapData({"queues.yaml": ""})
    assert load_configuration(*maps).configuration.partition == DEFAULT_PARTITION


def test_utf16_as_kubectl_stores_it():
    assert queue_name(load(binary={"queues.yaml": queues("a").encode("utf-16")})) == "a"


@pytest.mark.parametrize(
    ("key", "make", "cause"),
    [
        ("queues.yaml.gz", lambda: b"", "not valid gzip"),
        ("queues.yaml.gz", lambda: b"partitions: []", "not valid gzip"),
        ("queues.yaml.gz", lambda: gzip.compress(b"partitions: []")[:-3], "not valid gzip"),
        ("queues.yaml.gz", lambda: gzip.compress(b" " * 2**20) * 900, "limit of 16 MiB"),
        ("queues.yaml.gz", lambda: gzip.compress(queues("a.b").encode()), "line 3"),
        ("queues.yaml", lambda: queues("a").encode(), "must end in .gz"),
        ("queues.yaml.zip", lambda: b"PK..", "must end in .gz"),
    ],
)
@memory_capped
def test_bad_binary_data_never_gives_the_default_queues(key, make, cause):
    with pytest.raises(ConfigError, match=f"^ConfigMap yunikorn-configs, key {key}.*{cause}"):
        load(binary={key: make()})


def test_binary_data_that_nothing_reads_is_only_a_warning():
    assert [warning.key for warning in load(binary={"logo.png": b"\x89PNG"}).warnings] == [
        "logo.png"
    ]


def test_every_setting():
    settings = {
        "service.clusterId": ("east", "cluster_id", "east"),
        "service.policyGroup": ("teams", "policy_group", "teams"),
        "service.volumeBindTimeout": ("1m30s", "volume_bind_timeout", 90),
        "service.disableGangScheduling": ("T", "gangs", False),
        "service.enableConfigHotRefresh": ("0", "hot_refresh", False),
        "service.placeholderImage": ("pause:1\n", "placeholder_image", "pause:1"),
        "service.placeholderRunAsUser": ("1", "placeholder_run_as_user", 1),
        "service.placeholderRunAsGroup": ("2", "placeholder_run_as_group", 2),
        "service.placeholderFsGroup": ("3", "placeholder_fs_group", 3),
        "service.instanceTypeNodeLabelKey": ("size", "instance_type_label", "size"),
        "kubernetes.qps": ("50", "qps", 50),
        "kubernetes.burst": ("60", "burst", 60),
        "admissionController.filtering.generateUniqueAppId": ("t", "unique_application_ids", True),
        "log.level": ("WARN", "log_levels", {"": logging.WARNING}),
        "event.trackingEnabled": ("false", "event_tracking", False),
        "event.ringBufferCapacity": ("4", "event_history_size", 4),
        "event.RESTResponseSize": ("6", "event_batch_size", 6),
        "event.maxStreams": ("0", "max_event_streams", 0),
        "event.maxStreamsPerHost": ("7", "max_event_streams_per_host", 7),
        "health.checkInterval": ("-1s", "health_check_interval", 0),
        "corral.scheduling.preferences": ("false", "preferences", False),
        "corral.gang.placeholders": ("always", "always_placeholders", True),
        "corral.preemption.method": ("delete", "honour_budgets", False),
        "corral.reservations.enabled": ("false", "reservations", False),
        "corral.reservations.timeout": ("5m", "reservation_timeout", 300),
        "corral.backfill": ("Declared", "backfill", "declared"),
        "corral.backfill.evictAfter": ("10m", "overrun_margin", 600),
        "corral.topology.levels": ("block, rack", "levels", ("block", "rack")),
    }
    loaded = load(
        {key: text for key, (text, _, _) in settings.items()} | {"teams.yaml": queues("a")}
    )
    assert loaded.configuration.options == Options(**{f: v for _, f, v in settings.values()})
    assert queue_name(loaded) == "a"


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("corral.backfill", "on", "is not predicted, declared or off"),
        ("corral.backfill.evictAfter", "10", "is not a duration"),
        ("corral.backfill.evictAfter", "-1m", "is negative"),
    ],
)
def test_a_bad_backfill_setting_is_refused(key, text, message):
    with pytest.raises(ConfigError, match=message):
        load({key: text})


def test_log_levels():
    loaded = load({"log.level": "-7", "log.core.scheduler.level": "1", "log.shim.level": "99"})
    assert loaded.configuration.options.log_levels == {"": 10, "core.scheduler": 30, "shim": 50}


@pytest.mark.parametrize(
    ("key", "text", "message", "suggestion"),
    [
        ("log.level", "inof", "not a log level", "info"),
        ("event.ringBufferCapacity", "many", "so the default applies", ""),
        ("health.checkInterval", "30", "so the default applies", ""),
        ("kubernetes.qps", "0", "so the default applies", ""),
        ("service.schedulingInterval", "1s", "has no effect", ""),
        ("event.requestCapacity", "5", "has no effect", ""),
        ("event.ringbufferCapacity", "5", "unknown key", "event.ringBufferCapacity"),
        ("corral.reservation.timeout", "5m", "unknown key", "corral.reservations.timeout"),
        ("queues.yml", queues("a"), "queues are read from queues.yaml", "queues.yaml"),
        ("admissionController.filtering.processNamespaces", "a,(b", "regular expression", ""),
    ],
)
def test_warnings_leave_the_defaults(key, text, message, suggestion):
    loaded = load({key: text})
    [warning] = loaded.warnings
    assert message in warning.message
    assert (warning.key, warning.suggestion) == (key, suggestion)
    assert loaded.configuration.options == Options()
    assert loaded.configuration.warnings == loaded.warnings


def test_quiet_keys():
    loaded = load(
        {
            "admissionController.filtering.bypassNamespaces": "^kube-system$, ^(x{1,3})$,",
            "event.ringBufferCapacity": "0",
        }
    )
    assert (loaded.configuration.options, loaded.warnings) == (Options(), ())


def test_errors_of_both_maps_come_together():
    defaults = ConfigMapData({"kubernetes.qps": "fast", "queues.yaml": queues("a.b")})
    configs = ConfigMapData({"corral.gang.placeholders": "never", "queues.yaml.gz": "H4sI"})
    with pytest.raises(ConfigError) as refused:
        load_configuration(defaults, configs)
    assert {(p.config_map, p.key, p.line) for p in refused.value.problems} == {
        ("yunikorn-defaults", "kubernetes.qps", 0),
        ("yunikorn-defaults", "queues.yaml", 3),
        ("yunikorn-configs", "corral.gang.placeholders", 0),
        ("yunikorn-configs", "queues.yaml.gz", 0),
    }


def test_a_reload_keeps_what_needs_a_restart():
    running = load({"service.clusterId": "east", "event.maxStreams": "1"}).configuration
    data = {"service.policyGroup": "teams", "teams.yaml": queues("a"), "queues.yaml": queues("b")}
    loaded = load(data | {"corral.preemption.method": "delete"}, running=running)
    assert loaded.configuration.options == Options(cluster_id="east", honour_budgets=False)
    assert queue_name(loaded) == "b"
    assert {w.key for w in loaded.warnings if "restart" in w.message} == {
        "service.clusterId",
        "service.policyGroup",
    }


def test_a_reload_equals_a_fresh_start():
    running = load({"queues.yaml": queues("a"), "log.level": "debug"}).configuration
    data = {"queues.yaml": queues("b")}
    assert load(data, running=running) == load(data)


def test_once_hot_refresh_is_off_nothing_reloads():
    data = {"service.enableConfigHotRefresh": "false", "queues.yaml": queues("a")}
    frozen = load(data, running=load().configuration)
    assert queue_name(frozen) == "a"
    assert load(data, running=frozen.configuration).warnings == ()
    later = load({"queues.yaml": "["}, running=frozen.configuration)
    assert later.configuration is frozen.configuration
    assert "hot refresh is off" in later.warnings[0].message
