"""What /api/v1 says about a simulated cluster."""

from urllib.parse import quote

import pytest
from jsonschema import Draft202012Validator

from corral.engine.actions import FailPod
from corral.model.nodes import Taint
from corral.shadow.watcher import Watcher
from corral.web.api import events, paging
from corral.web.api.routes import ENDPOINTS
from corral.web.api.unknown import near_matches
from corral.web.recording import runs
from tests.engine.harness import gang, queue, task_group, tree
from tests.support.web import WebHarness, open_site

API = "/api/v1"
ODD_ID = "<b>a/{b}</b> ü?#%"


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(paging, "SLICE", 3)


@pytest.fixture
def sim():
    limits = [
        {"users": ["ada", "idle"], "maxresources": {"vcore": 3}},
        {"groups": ["data"], "maxapplications": 5},
    ]
    ml = queue("ml", guaranteed={"vcore": 2}, max={"vcore": 6}, limits=limits)
    sim = WebHarness(tree(queue("org", ml, queue("etl")), queue("org-b", max={"cpu": 9})))
    sim.nodes(2, labels={"zone": "a"})
    sim.node("gpu", gpu=4, taints=(Taint("gpu"),))
    sim.node("old", cordoned=True)
    sim.pod("agent", node="old", foreign=True)
    sim.pods("train", 5, queue="root.org.ml", groups=["data"])
    sim.pod("odd", app=ODD_ID, user="bo", namespace="lab", queue="root.org-b")
    sim.pod("lost", app="lost", queue="root.nowhere")
    sim.pod("gated", gated=True)
    spec = gang(task_group("worker", 6))
    sim.pod("mpi", app="mpi", user="bo", queue="root.org.etl", gang=spec, task_group="worker")
    return sim.wait(5)


async def column(site, path, field):
    return [item[field] for item in (await site.get(API + path))["items"]]


async def test_every_route_conforms_to_the_openapi_document(sim):
    examples = {
        "/applications/{namespace}/{id}": ["/applications/team/mpi", "/applications/team/lost"],
        "/queues/{queue}/usage": ["/queues/root.org/usage"],
        "/nodes/{name}": ["/nodes/n1"],
        "/pods/{namespace}/{name}/explanation": [
            f"/pods/{pod.namespace}/{pod.name}/explanation" for pod in sim.live()
        ],
    }
    sim.context.shadow = Watcher(sim.context.engine, sim.now)
    async with open_site(sim) as site:
        document = await site.get(f"{API}/openapi.json")
        for name, schema in document["components"]["schemas"].items():
            Draft202012Validator.check_schema(schema)
            if name != "Failure":
                schema["additionalProperties"] = False
        assert len(document["paths"]) == len(ENDPOINTS) >= 15
        for template, item in document["paths"].items():
            route = template.removeprefix(API)
            parameters = item["get"]["parameters"]
            assert sum(each["in"] == "path" for each in parameters) == template.count("{")
            defaults = "&".join(
                f"{each['name']}={each['schema'].get('default') or ''}"
                for each in parameters
                if each["in"] == "query"
            )
            for path in examples.get(route, [route]):
                for query, status in ((defaults, 200), ("nonsense=1", 400)):
                    content = item["get"]["responses"][str(status)]["content"]
                    schema = content["application/json"]["schema"]
                    validator = Draft202012Validator(
                        schema | {"components": document["components"]}
                    )
                    validator.validate(await site.get(f"{API}{path}?{query}", status))


async def test_the_overview(sim):
    async with open_site(sim) as site:
        found = await site.get(f"{API}/overview")
    assert (found["capacity"]["cpu"], found["used"]["cpu"]) == (16_000, 4000)
    assert found["otherUse"] == {"cpu": 7000, "pods": 7}  # The agent, and the gang's hold.
    counts = found["counts"]
    assert (counts["nodes"], counts["cordonedNodes"], counts["rejectedPods"]) == (4, 1, 1)
    assert counts["applications"] == {"Running": 2, "Accepted": 1, "Rejected": 1}
    assert [each["path"] for each in found["queues"]] == ["root.org", "root.org-b"]


async def test_usage_over_time_moves_by_the_second_and_is_bounded():
    sim = WebHarness()
    sim.nodes(1)
    kept = sim.recorder.trends
    for second in range(4):
        sim.pod(f"p{second}", namespace="ab"[second % 2])
        sim.recorder.sample(sim.settle().now)
        sim.wait(1)
    async with open_site(sim) as site:
        usage = (await site.get(f"{API}/overview"))["usage"]
        assert usage["times"] == [sim.now - ago for ago in (4, 3, 2, 1, 0)]
        assert usage["used"]["cpu"] == [1000, 2000, 3000, 4000, 4000]
        assert usage["queues"]["root.b"]["cpu"] == [0, 1000, 1000, 2000, 2000]

        sim.wait(100_000)
        usage = (await site.get(f"{API}/overview?seconds=86400"))["usage"]
        assert len(kept.fine) == 4  # Nothing is kept of an idle cluster.
        assert len(usage["times"]) <= 302
        assert set(usage["used"]["cpu"]) == {4000}


async def test_the_queue_tree(sim):
    async with open_site(sim) as site:
        paths = ["root", "root.org", "root.org.etl", "root.org.ml", "root.org-b"]
        assert await column(site, "/queues", "path") == paths
        assert await column(site, "/queues?queue=ORG", "applications") == [2, 1, 1]
        [ml] = (await site.get(f"{API}/queues?queue=root.org.ml"))["items"]
    figures = [ml[name]["cpu"] for name in ("used", "guaranteed", "maximum", "pending")]
    assert figures == [3000, 2000, 6000, 2000]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", ["mpi", "lost", ODD_ID, "train"]),
        ("search=TRA", ["train"]),
        ("search=lab/", [ODD_ID]),
        ("state=active", ["mpi", ODD_ID, "train"]),
        ("state=Rejected", ["lost"]),
        ("state=finished", ["lost"]),
        ("state=waiting", ["mpi", "train"]),
        ("queue=root.org", ["mpi", "train"]),
        ("user=bo&namespace=team", ["mpi"]),
    ],
)
async def test_applications_are_filtered(sim, query, expected):
    async with open_site(sim) as site:
        assert await column(site, f"/applications?{query}", "id") == expected


async def test_one_application(sim):
    async with open_site(sim) as site:
        mpi = await site.get(f"{API}/applications/team/mpi")
        odd = await site.get(f"{API}/applications/lab/{quote(ODD_ID, safe='')}")
    progress = mpi["application"]["gang"]
    assert (progress["minimum"], progress["lacking"], progress["phase"]) == (6, 2, "Waiting")
    assert (mpi["application"]["placedPods"], mpi["application"]["waitingPods"]) == (0, 1)
    assert [each["placeholder"] for each in mpi["pods"]["items"]] == [False] + [True] * 5
    assert [each["text"] for each in odd["timeline"]] == [
        "Submitted",
        "Placed in root.org-b by rule 1 (provided)",
        "Running",
    ]


async def test_namesakes_are_told_apart_by_key():
    sim = WebHarness(tree(queue("ada"), queue("bo"), rules=[{"name": "user"}]))
    for user in ("ada", "bo"):
        sim.pod(user, app="job", user=user)
    async with open_site(sim) as site:
        for app in (await site.get(f"{API}/applications"))["items"]:
            one = await site.get(f"{API}/applications/team/job?key={app['key']}")
            assert [pod["name"] for pod in one["pods"]["items"]] == [app["user"]]
        await site.get(f"{API}/applications/team/job?key=99", 404)


async def test_waiting_pods_come_with_their_causes(sim):
    async with open_site(sim) as site:
        causes = await column(site, "/pods?state=waiting", "cause")
        assert causes == ["quota", "quota", "gated", *["gang"] * 6]
        assert await column(site, "/pods?state=waiting&queue=org.ml", "name") == [
            "train-3",
            "train-4",
        ]
        assert await column(site, "/pods?state=bound&search=LAB/", "name") == ["odd"]
        assert await column(site, "/pods?node=old", "cause") == ["foreign"]


async def test_a_pod_that_has_gone_is_still_explained(monkeypatch):
    monkeypatch.setattr(runs, "MAX_DEPARTED", 2)
    sim = WebHarness(tree(queue("a")))
    sim.nodes(1)
    for seconds, name in enumerate(["forgotten", "done"], start=1):
        sim.pod(name, app="job", queue="root.a", duration=seconds)
    sim.wait(3).pod("lost", app="lost", queue="root.b")
    async with open_site(sim) as site:
        assert sim.sent(FailPod)
        lost = await site.get(f"{API}/pods/team/lost/explanation")
        done = await site.get(f"{API}/pods/team/done/explanation")
        assert "queue root.b does not exist" in lost["summary"]
        assert (done["cause"], done["queue"], done["node"]) == ("gone", "root.a", "n1")
        assert await column(site, "/pods?namespace=team&application=job", "name") == ["done"]
        assert await column(site, "/pods?state=ended", "name") == ["done", "lost"]
        await site.get(f"{API}/pods/team/forgotten/explanation", 404)

        sim.pod("lost", queue="root.a")
        sim.settle()
        assert (await site.get(f"{API}/pods/team/lost/explanation"))["cause"] == "bound"


async def test_the_story_has_the_waits_and_who_preempted():
    sim = WebHarness(tree(queue("hog"), queue("owed", guaranteed={"vcore": 4})))
    sim.nodes(1)
    sim.pod("victim", app="victim", queue="root.hog", cpu=4)
    sim.settle().pod("asker", app="asker", queue="root.owed")
    async with open_site(sim.wait(5)) as site:
        story = (await site.get(f"{API}/pods/team/asker/explanation"))["story"]
        assert story[-1]["text"] == "Could not start: 0 of 1 nodes are available"
        sim.wait(30)
        victim = await site.get(f"{API}/pods/team/victim/explanation")
        assert "Preempted by pod team/asker" in victim["summary"]
        assert await column(site, "/pods?state=ended", "summary") == [victim["summary"]]
        assert [each for each in victim["story"] if each["text"].startswith("Preempted by")]


async def test_nodes(sim):
    async with open_site(sim) as site:
        found = await site.get(f"{API}/nodes?groupBy=zone")
        gpus = await site.get(f"{API}/nodes?resource=nvidia.com/gpu&search=G")
        one = await site.get(f"{API}/nodes/gpu")
    assert found["names"] == ["gpu", "n1", "n2", "old"]
    assert found["statuses"] == ["tainted", "reserved", "reserved", "cordoned"]
    assert found["groups"] == [None, "a", "a", None]
    assert found["used"]["cpu"] == [0, 5000, 5000, 1000]
    assert (gpus["names"], gpus["allocatable"]) == (["gpu"], {"nvidia.com/gpu": [4]})
    assert (one["taints"], one["pods"]["items"]) == (["gpu:NoSchedule"], [])


async def test_users_and_groups(sim):
    async with open_site(sim) as site:
        ada, bo, idle = (await site.get(f"{API}/users"))["items"]
        [data] = (await site.get(f"{API}/groups?search=dat"))["items"]
    used = {"cpu": 3000, "pods": 3}
    limit = {"queue": "root.org.ml", "used": used, "runningApplications": 1}
    own = limit | {"maximum": {"cpu": 3000}, "maxApplications": 0, "blockedPods": 2}
    shared = limit | {"maximum": {}, "maxApplications": 5, "blockedPods": 0}
    own, shared = own | {"kind": "user", "name": "ada"}, shared | {"kind": "group", "name": "data"}
    assert (ada["related"], ada["queues"]) == (["data"], {"root.org.ml": used})
    assert ada["limits"] == [own, shared]
    assert (bo["applications"], bo["limits"]) == (2, [])
    assert (idle["used"], idle["limits"][0]["maximum"]) == ({}, {"cpu": 3000})
    assert (data["related"], data["used"]) == (["ada"], used)
    assert data["limits"] == [shared]


async def test_the_configuration(sim):
    async with open_site(sim) as site:
        found = await site.get(f"{API}/config")
    assert [check["succeeded"] for check in found["health"]] == [True] * 9


@pytest.mark.parametrize("route", ["queues", "applications", "pods", "nodes", "users", "groups"])
async def test_pages_add_up_to_the_list(sim, route):
    field = "names" if route == "nodes" else "items"
    async with open_site(sim) as site:
        whole = await site.get(f"{API}/{route}")
        items, cursor = [], ""
        while cursor is not None:
            page = await site.get(f"{API}/{route}?limit=1&cursor={cursor}")
            assert (len(page[field]), page["total"]) == (1, len(whole[field]))
            items, cursor = items + page[field], page["next"]
    assert items == whole[field]


async def test_a_cursor_survives_changes_between_pages():
    sim = WebHarness()
    sim.pods("p", 8)
    async with open_site(sim) as site:
        first = await site.get(f"{API}/pods?state=waiting&limit=3")
        sim.delete("p-0", "p-2", "p-4")
        sim.pod("new")
        sim.settle()
        rest = await column(site, f"/pods?state=waiting&cursor={first['next']}", "name")
    assert rest == ["p-3", "p-5", "p-6", "p-7", "new"]


async def test_events_read_as_sentences_from_a_cursor(monkeypatch):
    monkeypatch.setattr(events, "MAX_READ", 7)
    sim = WebHarness(tree(queue("a")))
    async with open_site(sim) as site:
        cursor = (await site.get(f"{API}/events"))["next"]
        sim.node("n1")
        sim.pod("p", app="job", queue="root.a")
        sim.settle().node("n1", cordoned=True)
        sim.settle()
        texts, more = [], True
        while more:
            page = await site.get(f"{API}/events?limit=2&cursor={cursor}")
            assert not page["gap"]
            texts += [event["text"] for event in page["items"]]
            cursor, more = page["next"], page["more"]
        assert texts == [
            "Node n1 added (4 CPUs and 16Gi of memory)",
            "Application job accepted: rule 1 (provided)",
            "Pod team/p asks for 1 CPU",
            "Application job running",
            "Pod team/p was bound to node n1",
            "Node n1 cordoned",
        ]
        assert await column(site, "/events?limit=1", "text") == texts[-1:]
        assert await column(site, "/events?subject=pod&application=job", "text") == texts[2::2]
        assert await column(site, f"/events?cursor={cursor}", "text") == []


async def test_events_say_when_some_were_lost():
    sim = WebHarness(event_history_size=5)
    async with open_site(sim) as site:
        cursor = (await site.get(f"{API}/events"))["next"]
        sim.nodes(9)
        sim.settle()
        assert (await site.get(f"{API}/events?cursor={cursor}"))["gap"]
        assert (await site.get(f"{API}/events?cursor=00000000-99999"))["gap"]


async def test_errors_name_the_cause(sim):
    refusals = {
        "/pods/team/trian-3/explanation": (404, 'did you mean "team/train-3"'),
        "/pods/team/train/explanation": (404, '"team/train-0", "team/train-1" or'),
        "/pods/default/odd/explanation": (404, 'did you mean "lab/odd"?'),
        "/pods/team/zzz/explanation": (404, "check its schedulerName"),
        "/pods/team/%1B%FF/explanation": (404, "team/\\x1b"),
        "/applications/team/trai": (404, 'did you mean "team/train"?'),
        "/applications?queue=root.org.mll": (404, 'did you mean "root.org.ml"?'),
        "/queues?queue=etl": (404, 'did you mean "root.org.etl"?'),
        "/nodes/gpuu": (404, 'did you mean "gpu"?'),
        "/nodes?resource=gpu": (404, 'did you mean "nvidia.com/gpu"?'),
        "/queus": (404, 'did you mean "/api/v1/queues"?'),
        "/pods?limit=101": (400, "limit must be a whole number from 1 to 100"),
        "/pods?limit=null": (400, "limit must be"),
        "/pods?limit=1&limit=2": (400, "more than once"),
        "/pods?limt=1": (400, "did you mean limit?"),
        "/pods?state=asleep": (400, "one of all, bound, ended, failed, gated"),
        "/pods?application=train": (400, "needs namespace"),
        "/pods?cursor=%C3%BC": (400, "cursor must be"),
        "/queues?cursor=MTI": (400, "cursor must be"),
        "/events?cursor=7": (400, "cursor must be"),
        f"/users?search={'x' * 300}": (400, "at most 253 characters"),
    }
    async with open_site(sim) as site:
        for path, (status, message) in refusals.items():
            body = await site.get(API + path, status)
            assert body["status_code"] == status
            assert message in body["message"]


@pytest.mark.parametrize("typed", ["spark-exec-x777", "spark-exce-1777", "xpark-exec-1777"])
async def test_a_slip_is_found_among_many_like_names(typed, monkeypatch):
    monkeypatch.setattr(paging, "SLICE", 2000)
    assert "spark-exec-1777" in await near_matches(typed, [f"spark-exec-{n}" for n in range(2000)])
