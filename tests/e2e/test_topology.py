"""The example of topology, on a real API server with the real Job controller."""

import re
import shlex

from tests.support.checkout import CHECKOUT
from tests.support.cluster import open_cluster
from tests.support.gangs import is_unschedulable, node_name
from tests.support.scheduler import scheduler_for
from tests.support.waiting import eventually


async def test_a_job_preempts_for_one_rack_and_keeps_it_across_a_restart(control_plane):
    readme = (CHECKOUT / "examples/topology/README.md").read_text()

    async def nodes_of(job):
        running = await cluster.list("Pod", labels=f"job-name={job}", fields="status.phase=Running")
        return [node_name(pod) for pod in running]

    async def replacement():
        waiting = await cluster.list("Pod", labels="job-name=train", fields="spec.nodeName=")
        return next(filter(is_unschedulable, waiting), None)

    async with open_cluster(control_plane) as cluster:
        async with scheduler_for(cluster):
            for line in re.findall(r"(?m)^kubectl (.*)", readme):
                await cluster.kubectl(*shlex.split(line))
            assert await nodes_of("train") == ["east-a-1", "east-a-2", "east-a-3"]
            assert {node[:6] for node in await nodes_of("tune")} == {"east-b"}
            assert len(await cluster.list("Event", fields="reason=Preempted")) == 3

        await cluster.kubectl("cordon", "east-a-2")
        [lost] = await cluster.list("Pod", labels="job-name=train", fields="spec.nodeName=east-a-2")
        await cluster.delete(lost)
        async with scheduler_for(cluster):
            pod = await eventually(replacement)
            await cluster.kubectl("label", "--overwrite", "node/west-a-2", "example.com/block=east")
            assert await cluster.node_of(pod) == "west-a-2"
        assert not cluster.rejections
