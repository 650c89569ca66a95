"""What the way from the API server to the engine may do to events."""

from collections import deque

from corral.engine import events


def stream_of(event):
    """Events keep their order within a stream only. Each answer to an action travels alone."""
    match event:
        case events.StorageChanged() | events.DevicesChanged():
            return type(event.item).__name__
        case events.StorageRemoved() | events.DevicesRemoved():
            return event.kind.__name__
        case events.WriteFinished() | events.GroupsResolved():
            return None
    return type(event).__name__.removesuffix("Changed").removesuffix("Removed")


def pod_of(event):
    if isinstance(event, events.PodChanged):
        return event.pod.uid
    return event.uid if isinstance(event, events.PodRemoved) else None


class Watches:
    """Holds events back, repeats them, and skips versions of pods as a fresh list does."""

    def __init__(self, dice):
        self._dice = dice
        self._streams = {}
        self._answers = []
        self.stalled = set()
        self.unruly = False

    def __bool__(self):
        return bool(self._answers) or any(self._streams.values())

    def stall_some(self):
        kinds = ["Pod", "Node", "Namespace", "Configured", "Budget", "PodGroup", "VolumeClaim"]
        self.stalled = set(self._dice.sample([*kinds, "Volume", None], self._dice.randint(1, 3)))
        self.unruly = True

    def heal(self):
        self.stalled, self.unruly = set(), False

    def forget(self):
        self._streams.clear()
        self._answers.clear()

    def carry(self, happened):
        """Take in what has happened, and return what reaches the engine now."""
        if not (self.unruly or self):
            return happened
        for event in happened:
            if (name := stream_of(event)) is None:
                self._answers.append(event)
            else:
                self._streams.setdefault(name, deque()).append(event)
        flowing = [each for name, each in self._streams.items() if name not in self.stalled]
        if None not in self.stalled:
            flowing += [deque([answer]) for answer in self._answers]
            self._answers.clear()
        if "Pod" in self._streams and self._dice.random() < 0.3:
            self._skip_versions(self._streams["Pod"])
        arrived = []
        while flowing := [each for each in flowing if each]:
            event = self._dice.choice(flowing).popleft()
            repeats = stream_of(event) is not None and self._dice.random() < 0.1
            arrived += [event] * (1 + repeats)
        return arrived

    def _skip_versions(self, stream):
        latest = list({pod_of(event): event for event in stream}.values())
        self._dice.shuffle(latest)
        stream.clear()
        stream += latest
