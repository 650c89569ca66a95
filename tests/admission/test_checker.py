import gzip

import pytest

from corral.admission.checker import Change, Content, judge
from corral.admission.policy import PREFIX, load_policy
from corral.config.configmaps import CONFIGS, DEFAULTS, ConfigMapData, load_configuration
from corral.config.problems import ConfigError
from corral.config.settings import SETTINGS

PROCESS = PREFIX + "filtering.processNamespaces"
UNUSED = PREFIX + "webHook.schedulerServiceAddress"


def verdict(new, other=None, old=None, name=CONFIGS):
    return judge(Change(name, Content(new), Content(old or {}), Content(other or {})))


@pytest.mark.parametrize("key", [key for key in SETTINGS if PREFIX in key and key != UNUSED])
def test_a_bad_value_of_any_setting_is_one_error(key):
    result = verdict({key: "(oops"}, name=DEFAULTS)
    [error] = result.errors
    assert error.startswith(f'ConfigMap {DEFAULTS}, key {key}: "(oops" is not ')
    assert result.warnings == []


@pytest.mark.parametrize("key", [key for key, each in SETTINGS.items() if each.policy])
def test_validation_tells_of_whatever_would_stop_the_controller(key):
    try:
        [problem] = load_configuration(None, ConfigMapData({key: "(oops"})).warnings
        assert problem.message.endswith("controller refuses it, and cannot start with it")
    except ConfigError as error:  # The scheduler reads this key too.
        [problem] = error.problems
    assert problem.key == key


def test_an_empty_service_name_means_the_default():
    keys = {PREFIX + "webHook.amServiceName": ""}
    assert load_policy(None, ConfigMapData(keys))[0] == load_policy(None, None)[0]


def test_the_merged_result_is_judged():
    assert not verdict({PROCESS: "("}, {PROCESS: "fine"}, name=DEFAULTS).errors
    [error] = verdict({}, {PROCESS: "("}, old={PROCESS: "fine"}).errors
    assert DEFAULTS in error


def test_two_broken_maps_can_be_mended_one_at_a_time():
    result = verdict({}, {"kubernetes.qps": "fast"}, old={PROCESS: "("})
    assert not result.errors
    assert "kubernetes.qps" in result.warnings[0]
    assert len(verdict({PROCESS: "("}, {"kubernetes.qps": "fast"}, old={PROCESS: "("}).errors) == 2


def test_corrupt_gzip_is_refused():
    corrupt = Content(binary_data={"queues.yaml.gz": b"plain"})
    [error] = judge(Change(CONFIGS, corrupt, Content(), Content())).errors
    assert "not valid gzip data" in error


def test_the_policy_ignores_what_only_the_scheduler_reads():
    broken = {"queues.yaml": "[", "kubernetes.qps": "fast"}
    packed = {PROCESS + ".gz": gzip.compress(b"a,b\n")}
    policy, _ = load_policy(ConfigMapData(broken), ConfigMapData({}, packed))
    assert policy.process.expressions == ("a", "b")


def test_an_expression_that_only_python_knows_is_refused():
    with pytest.raises(ConfigError, match="not a regular expression"):
        load_policy(None, ConfigMapData({PROCESS: "^(?!kube)"}))


def test_nothing_reloads_once_hot_refresh_is_off():
    frozen = {"service.enableConfigHotRefresh": "false", PROCESS: "a"}
    policy, running = load_policy(None, ConfigMapData(frozen))
    assert load_policy(None, ConfigMapData({PROCESS: "b"}), running)[0] == policy
