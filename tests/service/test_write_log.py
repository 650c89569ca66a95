from types import SimpleNamespace

from structlog.testing import capture_logs

from corral.engine.actions import BindPod, EvictPod
from corral.engine.events import Outcome, WriteFinished
from corral.service.write_log import QUIET_SECONDS, WriteLog

POD = SimpleNamespace(namespace="team", name="train")


def test_each_kind_of_failure_is_logged_at_a_limited_rate_with_a_count(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("corral.service.write_log.time", clock)
    writes = WriteLog()
    with capture_logs() as logs:
        for outcome in [Outcome.UNKNOWN] * 100 + [Outcome.REFUSED]:
            writes.add(BindPod(1, POD, "n1"), WriteFinished(1, outcome, "why"))
        clock.monotonic = lambda: QUIET_SECONDS
        writes.add(BindPod(1, POD, "n1"), WriteFinished(1, Outcome.UNKNOWN, "why"))
    assert [(entry["outcome"], entry["cause"], entry["others_since_last"]) for entry in logs] == [
        ("unknown", "why", 0),
        ("refused", "why", 0),
        ("unknown", "why", 99),
    ]


def test_a_deleted_pod_and_a_budgets_refusal_are_no_failures():
    with capture_logs() as logs:
        WriteLog().add(BindPod(1, POD, "n1"), WriteFinished(1, Outcome.GONE))
        WriteLog().add(EvictPod(2, POD, False), WriteFinished(2, Outcome.REFUSED))
    assert logs == []
