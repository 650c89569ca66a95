"""The harness, with storage."""

from msgspec.structs import replace

from corral.engine.actions import ClaimVolume, SelectNode
from corral.engine.rules.fit import Fit
from corral.model.constraints import Claim, Constraints
from corral.model.pods import Pod
from corral.model.selectors import Selector
from corral.model.values import FrozenMap
from corral.model.volumes import ClaimRef, CsiNode, Handle, StorageClass, Volume, VolumeClaim
from tests.engine.harness import Harness, amounts

DRIVER = "csi.example.com"


def on(**labels):
    return (Selector.of(labels),)


def mounting(*claims, disks=()):
    wanted = tuple(Claim(each) if isinstance(each, str) else each for each in claims)
    return Constraints(claims=wanted, disks=tuple(disks))


class Rig(Harness):
    """Has nodes n1 and n2 in zone a, n3 in zone b, and the classes `local` and `dynamic`."""

    def __init__(self, queues=None, **options):
        super().__init__(queues, **options)
        self.storage = self.cluster.storage
        self.put = self.storage.put
        for name, zone in (("n1", "a"), ("n2", "a"), ("n3", "b")):
            self.node(name, labels={"zone": zone})
        self.put(StorageClass(name="local", waits_for_consumer=True))
        self.put(StorageClass(name="dynamic", provisioner=DRIVER, waits_for_consumer=True))

    def claim(self, name, storage_class="local", size=1, **fields):
        fields |= {"storage_class": storage_class, "size": size}
        return self.put(VolumeClaim(name=name, namespace="team", **fields))

    def volume(self, name, node=None, storage_class="local", size=1, **fields):
        fields |= {"affinity": on(host=node)} if node else {}
        return self.put(Volume(name=name, storage_class=storage_class, size=size, **fields))

    def bound(self, name, claim=None, **volume):
        """A claim, and its CSI volume `pv-NAME`."""
        made = self.claim(name, volume=f"pv-{name}", bound=True, **claim or {})
        volume = {"handle": Handle(DRIVER, name), **volume}
        self.volume(made.volume, claim=ClaimRef(made.key, made.uid), available=False, **volume)

    def limit(self, count, *nodes):
        for name in nodes or self.cluster.nodes:
            self.put(CsiNode(name=name, limits=FrozenMap({DRIVER: count})))

    def edit(self, kind, name, **fields):
        return self.put(replace(self.read(kind, name), **fields))

    def read(self, kind, name):
        return self.storage.get(kind, f"team/{name}" if kind is VolumeClaim else name)

    def user(self, name, *claims, disks=(), **settings):
        return self.pod(name, constraints=mounting(*claims, disks=disks), **settings)

    def allowed(self, *claims, disks=()):
        """The nodes that a new pod with these volumes could go to."""
        self.settle()
        rules = mounting(*claims, disks=disks)
        probe = Pod(uid="u", namespace="team", name="p", request=amounts(pods=1), constraints=rules)
        rows = Fit(self.core.cluster, probe).feasible().nonzero()[0]
        return " ".join(sorted(self.core.cluster.nodes.rows[row].name for row in rows))

    def writes(self):
        return self.sent(ClaimVolume | SelectNode)

    def answer_writes(self, verdict):
        self.intercept = lambda it: verdict if isinstance(it, ClaimVolume | SelectNode) else None

    def failures(self, name):
        return [it.message for it in self.events(name) if it.reason == "PodVolumesBindFailure"]
