"""Whatever happens to a cluster, the API's counts agree with its lists and with each other."""

import random
from collections import Counter

import pytest

from corral.web.api import applications, members, nodes, overview, parameters, pods, queues
from tests.storm.storm import MOVES, Storm


async def every_pod(context, **asked):
    page = await pods.pods(context, parameters.PodsQuery(limit=10_000, **asked))
    return page.items


def cores(some):
    return sum(pod.request.get("cpu", 0) for pod in some)


async def check(context):
    await context.catch_up()
    cluster = await overview.overview(context, parameters.OverviewQuery())
    everyone = await every_pod(context)
    assert max(Counter((it.uid, it.state) for it in everyone).values(), default=1) == 1
    waiting, bound = [await every_pod(context, state=state) for state in ("waiting", "bound")]
    assert (cluster.counts.waiting_pods, cluster.counts.bound_pods) == (len(waiting), len(bound))
    working = [pod for pod in bound if pod.queue and not pod.placeholder]
    assert cluster.in_use.get("cpu", 0) == cores(working)
    for queue in (await queues.queues(context, parameters.QueuesQuery())).items:
        assert queue.waiting_pods == len(
            await every_pod(context, state="waiting", queue=queue.path)
        )
    for app in (await applications.applications(context, parameters.AppsQuery(limit=500))).items:
        own = {"namespace": app.namespace, "application": app.id, "run": app.run}
        mine = await every_pod(context, placeholders="hidden", **own)
        assert app.placed_pods == sum(pod.state == "Bound" for pod in mine)
        assert app.waiting_pods == sum(not (pod.outcome or pod.bound) for pod in mine)
        assert app.outcomes == Counter(pod.outcome for pod in mine if pod.outcome)
        assert app.used.get("cpu", 0) == cores(pod for pod in mine if pod.state == "Bound")
    users = await members.users(context, parameters.MembersQuery())
    assert sum(user.in_use.get("cpu", 0) for user in users.items) == cores(working)
    columns = await nodes.nodes(context, parameters.NodesQuery())
    assert sum(columns.held.get("cpu", ())) <= cluster.held.get("cpu", 0)


@pytest.mark.parametrize("seed", range(8))
async def test_counts_agree_with_lists_through_a_storm(seed):
    rng, sim = random.Random(seed), Storm(seed)
    for number, move in enumerate(rng.choices(Storm.moves(), k=MOVES)):
        move(sim, rng)
        if number % 10 == 9 and sim.engine.ready and sim.engine.view.ready:
            await check(sim.context)
    sim.calm_down()
    await check(sim.context)
