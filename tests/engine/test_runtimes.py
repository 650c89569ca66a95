"""What the engine expects of pods' run times, and how it learns."""

import math

import pytest
from msgspec.structs import replace

from corral.config.values import Backfill
from corral.engine.events import RunsRecalled
from corral.engine.state import predictor
from corral.engine.state.runtimes import Source
from corral.model.pods import NOBODY, Phase
from corral.service import checkpoint
from tests.engine.gangs.jobs import GATHERED, Gangs
from tests.engine.harness import START, queue, tree

UNKNOWN = (math.inf, Source.UNKNOWN)
HOURLY = tree(queue("batch", properties={"corral.backfill.runtime": "1h"}))


class Site(Gangs):
    def __init__(self, queues=None, **options):
        super().__init__(queues, **options)
        self.nodes(2)

    def tracked(self, name):
        return self.settle().view.pods[self.get(name).uid]

    def ran(self, name, seconds, **fields):
        self.pod(name, app=name, duration=seconds, **fields)
        self.wait(seconds)

    def expect(self, name, **fields):
        self.pod(name, app=name, **fields)
        expected = self.core.runtimes.expect(self.tracked(name))
        self.cluster.delete(self.get(name).uid, disrupted=True)
        return expected

    def end_of(self, name):
        when, source = self.core.runtimes.end_of(self.tracked(name), self.now)
        return when - START, source


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, UNKNOWN),
        ({"limit": 600}, (630, Source.LIMIT)),
        ({"expected_runtime": 90}, (90, Source.HINT)),
        ({"expected_runtime": 90, "limit": 600}, (90, Source.HINT)),
        ({"expected_runtime": 900, "limit": 600}, (630, Source.LIMIT)),
        ({"service": True}, (math.inf, Source.NEVER)),
        ({"service": True, "expected_runtime": 90}, (90, Source.HINT)),
        ({"foreign": True, "node": "n1"}, UNKNOWN),
    ],
)
def test_what_a_pod_declares(fields, expected):
    assert Site().expect("p", **fields) == expected


def test_a_queues_default_gives_way_to_a_prediction():
    site = Site(HOURLY)
    assert site.expect("a", queue="root.batch") == (3600, Source.QUEUE_DEFAULT)
    site.ran("etl-1", 100, queue="root.batch")
    assert site.expect("etl-2", queue="root.batch") == (100, Source.PREDICTION)


@pytest.mark.parametrize("mode", [Backfill.DECLARED, Backfill.OFF])
def test_only_one_mode_predicts(mode):
    site = Site(backfill=mode)
    site.ran("etl-1", 100)
    assert site.expect("etl-2") == UNKNOWN


def test_the_longer_of_the_last_two_runs_counts():
    site = Site()
    for number, seconds in enumerate([900, 200, 100]):
        site.ran(f"etl-{number}", seconds)
    assert site.expect("etl-9").seconds == 200


def test_the_most_alike_runs_answer():
    site = Site()
    site.ran("etl-1", 100, image="etl:1")
    site.ran("etl-2", 300, image="etl:1", cpu=2)
    site.ran("train-1", 5000, image="train:1")
    assert site.expect("etl-3", image="etl:1").seconds == 100
    assert site.expect("etl-4", image="etl:2").seconds == 300
    assert site.expect("report") == UNKNOWN
    assert site.expect("etl-5", image="etl:1", user="bob") == UNKNOWN
    assert site.expect("etl-6", image="etl:1", namespace="other") == UNKNOWN


def test_pods_without_a_user_say_nothing_of_other_programs():
    site = Site()
    site.ran("etl-1", 100, user=NOBODY)
    assert site.expect("etl-2", user=NOBODY).seconds == 100
    assert site.expect("train", user=NOBODY) == UNKNOWN


def test_runs_that_overlap_count_as_one():
    site = Site()
    for number, seconds in enumerate((900, 100, 200, 300)):
        site.pod(f"etl-{number}", app=f"etl-{number}", duration=seconds, cpu=0)
    site.wait(900).ran("etl-5", 50, cpu=0)
    assert site.expect("etl-6", cpu=0).seconds == 900


def test_a_gang_counts_as_one_run():
    site = Site()
    site.job("sim-1", 4, duration=500)
    site.wait(500)
    site.job("sim-2", 4, duration=100)
    site.wait(100)
    assert site.expect("sim-3").seconds == 500


def test_a_run_that_was_cut_short_can_only_raise_a_prediction():
    site = Site()
    site.ran("etl-1", 100)
    for number, (seconds, predicted) in enumerate([(5, 100), (5, 100), (400, 400)], start=2):
        pod = site.pod(f"etl-{number}", app=f"etl-{number}")
        site.wait(seconds).cluster.finish(pod.uid, Phase.FAILED)
        assert site.expect(f"etl-{number}0").seconds == predicted


def test_a_pod_that_its_owner_deletes_has_run_its_course():
    site = Site()
    site.pod("exec-1")
    site.wait(70).delete("exec-1")
    assert site.expect("exec-2") == (70, Source.PREDICTION)


def test_hints_lose_credit_and_regain_it():
    site = Site()
    site.ran("a", 300, expected_runtime=100)
    assert site.expect("b", expected_runtime=60) == (180, Source.HINT)
    assert site.expect("c", expected_runtime=60, user="bob").seconds == 60
    site.ran("d", 50, expected_runtime=100)
    site.ran("e", 50, expected_runtime=100)
    assert site.expect("f", expected_runtime=60).seconds == 60


def test_an_estimate_is_extended_once_it_is_outlived():
    site = Site()
    site.pod("p", expected_runtime=100)
    assert site.wait(99).end_of("p") == (100, Source.HINT)
    assert site.wait(51).end_of("p") == (300, Source.HINT)


def test_a_running_pod_ends_at_its_limit_or_its_deletion():
    site = Site()
    site.pod("p", limit=600, expected_runtime=100, grace=10)
    assert site.wait(50).end_of("p") == (630, Source.LIMIT)
    site.cluster.update(replace(site.get("p"), limit=200))
    assert site.end_of("p") == (230, Source.LIMIT)
    site.delete("p")
    assert site.end_of("p") == (60, Source.LIMIT)


def test_other_pods_ends_do_not_move_a_running_pods():
    site = Site()
    site.ran("etl-1", 100)
    site.pod("etl-2", app="two")
    for number in (3, 4):
        site.ran(f"etl-{number}", 20)
    assert site.end_of("etl-2") == (200, Source.PREDICTION)


def test_a_placeholder_is_expected_to_last_as_long_as_its_job():
    site = Site()
    site.driver("spark", 1, limit=600)
    [placeholder] = site.wait(GATHERED).placeholders()
    assert site.core.runtimes.expect(site.tracked(placeholder.name)) == (630, Source.HINT)


def test_a_restart_with_a_checkpoint_expects_the_same():
    site = Site()
    site.ran("etl-1", 100)
    site.pod("etl-2", app="two")
    stored = checkpoint.encode(site.wait(30).view.predictor.memory())
    site.restart()
    site.cluster.watch.insert(0, RunsRecalled(checkpoint.decode(stored)))
    assert site.end_of("etl-2") == (200, Source.PREDICTION)


def test_the_memory_is_bounded_and_keeps_the_latest(monkeypatch):
    monkeypatch.setattr(predictor, "MAX_KEYS", 4)
    site = Site()
    for user in "abc":
        site.ran("etl-1", 10, user=user)
    site.view.predictor.recall({f"old{number}": (1.0,) for number in range(9)})
    assert len(site.view.predictor.memory()) == 4
    assert [site.expect("etl-2", user=user).seconds for user in "abc"] == [math.inf, 10, 10]


def test_a_full_checkpoint_fits_a_config_map():
    figures = (12345678.912345,) * predictor.RUNS_KEPT
    memory = {f"{number:016x}": figures for number in range(predictor.MAX_KEYS)}
    assert len(checkpoint.encode(memory)) < 400_000


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("etl-20301231-x7k2p", "etl"),
        ("nightly-report-29034720-bcdfg", "nightly-report"),
        ("train7-worker-12", "train-worker"),
        ("spark-pi-3f9a1c8e2b7d4a60-exec-4", "spark-pi-exec"),
    ],
)
def test_name_patterns(name, pattern):
    assert predictor.name_pattern(name) == pattern
