"""Takes mutated objects from a watch's bytes through the engine to its writes and explanations.

Nothing may raise, no invariant may break, and another tenant's pod must still be bound.
"""

import json
import random
from contextlib import suppress

import msgspec
from msgspec.structs import replace
from structlog.testing import capture_logs

from corral.engine import events
from corral.engine.actions import CreatePlaceholder
from corral.kube import decode, watches
from corral.kube.decode.devices import DEVICE_KINDS, WireDeviceObject
from corral.kube.decode.dialects import READERS, SOURCES, WireGroup
from corral.kube.decode.wire import DecodeError
from corral.kube.listing import Reader, Undecodable
from corral.kube.placeholders import render_placeholder
from corral.model.devices import DeviceClaim
from corral.model.nodes import Taint, Toleration
from corral.sim.cluster import Behaviour
from tests.engine.filters.rules import on_nodes
from tests.engine.hardware import overcommitted
from tests.fuzz import corpus
from tests.fuzz.mutation import as_sent, mutate
from tests.storm import insides
from tests.support.decoding import OURS
from tests.support.web import WebHarness

_CLUSTER_WIDE = {"Node", "Namespace", "PriorityClass", "StorageClass", "PersistentVolume"}
_CLUSTER_WIDE |= {"CSIDriver", "CSINode", "VolumeAttachment", *DEVICE_KINDS} - {"ResourceClaim"}
_KINDS = {kind.path.rpartition("/")[2]: kind for kind in (watches._NODES, *watches._KINDS)}
_DIALECTS = {(source.api_group, source.kind): dialect for dialect, source in SOURCES.items()}


class Fuzz(WebHarness):
    def __init__(self):
        super().__init__()
        self.allow_kubelet_failures = True  # A mutated pod may be running where it cannot.
        self._decoder = decode.PodDecoder(OURS)
        for dialect in SOURCES:
            self.cluster.put(dialect, events.DialectFollowed(dialect))

    def show(self, manifest):
        """Create or change an object, by way of all that a watch does with it."""
        kind, metadata = manifest["kind"], manifest["metadata"]
        metadata.setdefault("uid", f"{kind}-{metadata['name']}")
        if kind not in _CLUSTER_WIDE:
            metadata.setdefault("namespace", "team")

        def read(shape):
            return Reader("", shape).event(as_sent(manifest)).object

        if dialect := _DIALECTS.get((manifest["apiVersion"].partition("/")[0], kind)):
            wire, reader = read(WireGroup), READERS[dialect]
            if isinstance(wire, Undecodable):
                group = reader.group(wire.metadata, flaw=wire.cause)
            else:
                group = reader.decode(wire)
            self.cluster.put(metadata["uid"], events.PodGroupChanged(group))
        elif kind in DEVICE_KINDS:
            if not isinstance(wire := read(WireDeviceObject), Undecodable):
                with suppress(DecodeError):
                    self._put_devices(DEVICE_KINDS[kind].decode(wire))
        elif kind != "Pod":
            watched = _KINDS[f"{kind.lower()}s".replace("sss", "sses").replace("tys", "ties")]
            if isinstance(wire := read(watched.shape), decode.WireNode):
                self._put_devices(decode.decode_cards(wire))
            self._apply(metadata["uid"], watches._translate(watched, wire))
        elif not isinstance(wire := read(decode.WirePod), Undecodable):
            self._put_pod(self._decoder.convert(wire))

    def perform(self, action):
        if isinstance(action, CreatePlaceholder):
            json.loads(msgspec.json.encode(render_placeholder(action, self.view.options, "corral")))
        super().perform(action)

    def explain_all(self):
        for uid in list(self.cluster.pods)[:20]:
            msgspec.json.encode(insides.explanation(self.engine, uid, self.now))

    def _apply(self, key, event):
        match event:
            case events.NodeChanged(node):
                self.cluster.put_node(node)
            case events.BudgetChanged(budget):
                self.cluster.put_budget(budget)
            case events.StorageChanged(item):
                self.cluster.storage.put(item)
            case _:
                self.cluster.put(key, event)

    def _put_devices(self, item):
        # A claim's spec cannot be edited.
        devices = self.cluster.devices
        if item and not (type(item) is DeviceClaim and devices.get(DeviceClaim, item.key)):
            devices.put(item)

    def _put_pod(self, pod):
        if old := self.cluster.pods.get(pod.uid):  # Its spec cannot be edited.
            if (old.submission is None) == (pod.submission is None):
                self.cluster.update(replace(old, labels=pod.labels, submission=pod.submission))
        else:
            self.cluster.create(replace(pod, created=self.now), Behaviour(duration=500))


def play(seed, mutations=(1, 1, 2, 4)):
    """Run one seed. Any breach raises."""
    dice, sim = random.Random(seed), Fuzz()
    scene, around = corpus.SCENES[seed % len(corpus.SCENES)](), corpus.surroundings()
    scene, around = json.loads(json.dumps([scene, around]))  # So that no two share a part.
    sim.node("theirs", taints=(Taint("theirs"),))
    tolerant = on_nodes(tolerations=(Toleration(key="theirs"),))

    def mutate_some():
        changed = [dice.choice(scene if dice.random() < 0.8 else around) for _ in range(count)]
        for manifest in changed:
            mutate(manifest, dice)
        return changed

    with capture_logs():
        count = dice.choice(mutations)
        mutate_some()
        for manifest in around + scene:
            sim.show(manifest)
        sim.allow_overcommitted_devices = bool(overcommitted(sim.cluster))
        sim.pod("innocent", cpu=0, namespace="theirs", constraints=tolerant)
        assert "innocent" in sim.wait(3).placed()
        sim.explain_all()
        sim.wait(40)
        sim.allow_overcommitted_devices = True  # One may now shrink under its pods.
        for manifest in mutate_some():
            sim.show(manifest)
        sim.wait(5).explain_all()
        sim.restart()
        sim.wait(1000).explain_all()
    return sim
