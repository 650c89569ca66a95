"""The storm's hardware and quotas, and what must hold of them, judged from the stored objects."""

from collections import Counter
from fractions import Fraction

from msgspec.structs import replace

from corral.model import hami
from corral.model.devices import DeviceClaim, DeviceSlice, Grant
from corral.model.values import FrozenMap
from tests.engine.nodes.oracle import Oracle
from tests.storm.rest import Rest
from tests.storm.witness import Witness

CLASS = "deviceclass.resource.kubernetes.io/gpu"
EXTENDED = "example.com/gpu"
MODELS = {"n0": "A", "n1": "B", "n2": "A", "n3": "B", "n4": "B"}
SIZE = 100
"""The memory of each GPU that can be shared."""
MAXIMA = {
    "root.gpu": {CLASS: 5, "gpu.corral.io/B": 2.5},
    "root.gpu.lab": {"gpu.corral.io/A": 3},
}


def asks_for_devices(pod):
    return bool(pod.device_claims) or EXTENDED in pod.request or hami.GPU in pod.request


def plain(pod):
    """Leave out what no node advertises."""
    request = {name: n for name, n in pod.request.items() if name not in (CLASS, EXTENDED)}
    return replace(pod, request=FrozenMap(request))


def part(grant):
    return Fraction(1) if grant.consumed is None else Fraction(grant.consumed["memory"], SIZE)


def claims_of(cluster, pod):
    named = (f"{pod.namespace}/{entry.claim}" for entry in pod.device_claims)
    owned = (
        it for it in cluster.devices.all(DeviceClaim) if it.is_extended and it.owner == pod.uid
    )
    return [*(cluster.devices.get(DeviceClaim, key) for key in named), *owned]


def holdings(cluster):
    """Yield each running pod with what it has. A shared claim is listed with its first pod."""
    seen = set()
    for pod in cluster.pods.values():
        if pod.node and not pod.ended and asks_for_devices(pod):
            claims = [it for it in claims_of(cluster, pod) if it and it.key not in seen]
            seen.update(claim.key for claim in claims)
            given = [grant for it in claims if it.allocation for grant in it.allocation.grants]
            yield pod, [*given, *pod.cards]


def passed_maxima(holdings):
    used = Counter()
    for pod, grants in holdings:
        gpus = sum(map(part, grants)) or pod.request.get(hami.GPU, 0)
        in_class = sum(part(it) for it in grants if it.device.driver != hami.DRIVER)
        for path in MAXIMA:
            if pod.submission and f"{pod.submission.queue}.".startswith(f"{path}."):
                used[path, CLASS] += in_class
                used[path, f"gpu.corral.io/{MODELS[pod.node]}"] += gpus
    return [
        f"{path} has {float(amount)} {name}"
        for (path, name), amount in used.items()
        if amount > MAXIMA[path].get(name, amount)
    ]


def check_running(cluster):
    """Each running pod has all that it asked for, on its own node, and no device has too much."""
    loads = Counter()
    for pod, grants in holdings(cluster):
        for claim in claims_of(cluster, pod):
            assert claim, f"{pod} runs without its claim"
            assert pod.uid in claim.consumers, f"{pod} runs without a reservation"
            assert len(claim.allocation.grants) == claim.spec.requests[0][0].count
        assert EXTENDED not in pod.request or len(grants) == pod.request[EXTENDED]
        assert pod.node != "n2" or len(pod.cards) == pod.request[hami.GPU], f"{pod} lacks cards"
        for grant in grants:
            assert grant.device.pool == pod.node, f"{pod} cannot reach {grant.device}"
            loads[grant.device] += part(grant)
    assert all(load <= 1 for load in loads.values()), f"running pods overcommit {loads}"


class DeviceWitness(Witness):
    def _check_node(self, pod, node, before):
        super()._check_node(plain(pod), node, before)


class DeviceRest(Rest):
    def check(self):
        running = {pod.uid for pod in self.live if pod.node}
        for claim in self.cluster.devices.all(DeviceClaim):
            if claim.allocation and not claim.name.startswith("rival"):
                assert claim.consumers, f"nobody uses the devices of {claim.key}"
                assert running >= set(claim.consumers), f"a waiting pod pins {claim.key}"
        super().check()

    def _could_start(self, pods, gang=None):
        """With devices it tries one greedy placement, and only where no room is set aside."""
        if not any(map(asks_for_devices, pods)):
            return super()._could_start(pods, gang)
        if self.rooms or self.kept or not super()._could_start([*map(plain, pods)], gang):
            return False
        running, held = [pod for pod in self.live if pod.node], list(holdings(self.cluster))
        claims = self.cluster.devices.all(DeviceClaim)
        taken = [grant for it in claims if it.allocation for grant in it.allocation.grants]
        taken += [card for pod in running for card in pod.cards]
        for pod in pods:
            nodes = sorted(Oracle(self.cluster.nodes, running, {}).feasible(plain(pod)))
            offers = ((replace(pod, node=node), self._offer(pod, node, taken)) for node in nodes)
            offer = next(
                (it for it in offers if it[1] is not None and not passed_maxima([*held, it])), None
            )
            if offer is None:
                return False
            running, held, taken = [*running, offer[0]], [*held, offer], [*taken, *offer[1]]
        return True

    def _offer(self, pod, node, taken):
        """Return the grants that a pod could have on a node, or None."""
        if hami.GPU in pod.request:
            shares = pod.constraints.gpu_shares
            if node != "n2":
                return None if shares else []
            count, memory = pod.request[hami.GPU], shares[0].percent["memory"] if shares else SIZE
        elif node == "n2":
            return None
        elif EXTENDED in pod.request:
            count, memory = pod.request[EXTENDED], None
        else:
            claim = claims_of(self.cluster, pod)[0]
            if claim is None or claim.is_deleting:
                return None
            if claim.allocation:
                return [] if claim.allocation.grants[0].device.pool == node else None
            request = claim.spec.requests[0][0]
            count, memory = request.count, request.capacity.get("memory")
        pools = (each for each in self.cluster.devices.all(DeviceSlice) if each.node == node)
        free = [
            grant
            for pool in pools
            for device in pool.devices
            if not device.taints and (device.is_shareable or memory is None)
            for grant in [Grant("", device.id, memory and {"memory": memory})]
            if sum(part(it) for it in (*taken, grant) if it.device == device.id) <= 1
        ]
        return free[:count] if len(free) >= count else None
