import pytest

from corral.config.properties import QueueProperties, inherit, interpret


def test_fences_and_offsets_stop_at_their_queue():
    parent = {
        "priority.policy": "fence",
        "priority.offset": "5",
        "preemption.policy": "fence",
        "application.sort.policy": "fair",
        "team": "data",
    }
    assert inherit(parent, {"team": "etl"}) == {
        "priority.policy": "default",
        "priority.offset": "0",
        "preemption.policy": "default",
        "application.sort.policy": "fair",
        "team": "etl",
    }


def test_disabled_preemption_is_inherited_until_overridden():
    parent = {"preemption.policy": "Disabled"}
    assert interpret(inherit(parent, {})).preemption_disabled
    assert not interpret(inherit(parent, {"preemption.policy": "default"})).preemption_disabled


def test_nothing_is_invented():
    assert inherit({}, {}) == {}


@pytest.mark.parametrize(
    ("key", "text", "fields"),
    [
        ("application.sort.policy", "fair", {"fair": True}),
        ("application.sort.policy", "Fair", {}),
        ("application.sort.policy", "stateaware", {}),
        ("application.sort.priority", "DISABLED", {"sort_by_priority": False}),
        ("priority.policy", "Fence", {"priority_fence": True}),
        ("priority.offset", "-2147483648", {"priority_offset": -(2**31)}),
        ("priority.offset", "2147483648", {}),
        ("priority.offset", "1_000", {}),
        ("preemption.policy", "fence", {"preemption_fence": True}),
        ("preemption.policy", "disabled", {"preemption_disabled": True}),
        ("preemption.policy", "sometimes", {}),
        ("preemption.delay", "1m", {"preemption_delay": 60}),
        ("preemption.delay", "0s", {}),
        ("preemption.delay", "10", {}),
        ("quota.preemption.delay", "2h", {"quota_preemption_delay": 7200}),
        ("quota.preemption.delay", "-2h", {}),
        ("application.unschedasks.backoff", "12", {"backoff_after": 12}),
        ("application.unschedasks.backoff", "-1", {}),
        ("application.unschedasks.backoff.delay", "5s", {"backoff_delay": 5}),
        ("corral.backfill.runtime", "2h", {"default_runtime": 7200}),
        ("corral.backfill.runtime", "0s", {}),
        ("corral.topology.required", " rack ", {"required_level": "rack"}),
        ("corral.topology.required", "None", {}),
        ("corral.topology.preferred", "a.io/rack", {"preferred_level": "a.io/rack"}),
        ("corral.topology.wait", "5m", {"level_wait": 300}),
        ("corral.topology.wait", "-5m", {}),
        ("corral.topology.packing", "true", {"packs": True}),
        ("team", "data", {}),
    ],
)
def test_interpret(key, text, fields):
    assert interpret({key: text}) == QueueProperties(**fields)
