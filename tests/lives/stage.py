"""A simulated cluster that takes manifests, as a real one would."""

from msgspec.structs import replace

from corral.config.values import Options
from corral.engine import events
from corral.engine.actions import CreatePlaceholder
from corral.kube.decode.dialects import SOURCES
from corral.kube.placeholders import render_placeholder
from corral.sim.cluster import Behaviour
from tests.engine.harness import Harness
from tests.support.decoding import decode_pod
from tests.support.dialects import decode_group


class Stage(Harness):
    def __init__(self, queues=None, **options):
        super().__init__(queues, **options)
        for dialect in SOURCES:
            self.cluster.put(dialect, events.DialectFollowed(dialect))

    def unfollow(self, dialect):
        self.cluster.remove(dialect, events.DialectFollowed(dialect, is_followed=False))

    def declare(self, *manifests):
        for manifest in manifests:
            group = replace(decode_group(manifest), namespace="team")
            self.cluster.put((group.dialect, group.name), events.PodGroupChanged(group))

    def withdraw(self, manifest):
        group = decode_group(manifest)
        removal = events.PodGroupRemoved("team", group.name, group.dialect)
        self.cluster.remove((group.dialect, group.name), removal)

    def submit(self, manifest, grace=0.0):
        manifest["metadata"]["namespace"] = "team"
        pod = replace(decode_pod(manifest, apply_defaults=True), created=self.now // 1)
        return self.cluster.create(pod, Behaviour(grace=grace))

    def carry_out(self, action):
        """A placeholder comes back with only what its manifest says."""
        if isinstance(action, CreatePlaceholder):
            manifest = render_placeholder(action, Options(), "yunikorn")
            action = replace(action, pod=decode_pod(manifest, apply_defaults=True))
        super().carry_out(action)
