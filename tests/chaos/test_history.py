from tests.chaos.history import CANCELLED, open_recorder
from tests.support.cluster import open_cluster
from tests.support.manifests import pod
from tests.support.running import running
from tests.support.waiting import eventually


async def test_a_whole_life_that_no_watch_can_replay_is_recorded(control_plane):
    async with (
        open_cluster(control_plane, kubelet=False) as cluster,
        open_recorder(control_plane) as recorder,
    ):
        await cluster.create(pod("brief", app="brief", queue="root.lab"))
        await cluster.patch("brief", {"metadata": {"annotations": {CANCELLED: "true"}}})
        await cluster.delete("brief", grace=0)
        control_plane.restart_api_server()
        async with running(recorder):
            await eventually(lambda: any(it.gone for it in recorder.changes))
        lives = [(it.cancelled, it.gone) for it in recorder.changes]
        assert list(dict.fromkeys(lives)) == [(False, False), (True, False), (True, True)]
