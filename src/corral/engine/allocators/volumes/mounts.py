"""Which claims, disks and CSI volumes are in use on which nodes.

A pod names a claim, which names a volume, which has a handle, and any of them can arrive or
change later. So each claim in use remembers the handle that it was counted under, and moves its
pods' counts when that changes. Attachments do the same.
"""

from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

from corral.engine.allocators.volumes.catalog import Catalog, Gain, Index, claim_key
from corral.engine.allocators.volumes.node_values import NodeValues
from corral.engine.state.nodes.table import Host, NodeTable
from corral.engine.state.nodes.tally import Tally
from corral.engine.state.signals import Signals
from corral.model.pods import Pod
from corral.model.volumes import MIGRATED_DRIVERS, Attachment, CsiNode, Handle, VolumeClaim

K = TypeVar("K")

UNLIMITED = 2**62
DiskUse = tuple[str, str, bool]
"""A disk's kind and identity, and whether this use of it is shareable."""


class Mounts:
    def __init__(self, catalog: Catalog, nodes: NodeTable, signals: Signals) -> None:
        self._catalog = catalog
        self._nodes = nodes
        self._signals = signals
        self.disks: dict[DiskUse, Tally] = {}
        self.named: dict[str, int] = {}
        """How many pods mount each claim by name, as opposed to owning it."""
        self.mounted: dict[Handle, Tally] = {}
        self.counts = NodeValues(nodes, 0)
        """By driver, the distinct volumes that are mounted or attached."""
        self.limits = NodeValues(nodes, UNLIMITED)
        self.migrated = NodeValues(nodes, 0)
        self.registered = NodeValues(nodes, 0)
        self._users: dict[str, Tally] = {}
        self._claim_handles: dict[str, Handle] = {}
        self._attachment_handles: dict[str, tuple[Handle, str]] = {}
        self._holds: dict[tuple[Handle, str], int] = {}
        """By handle and node, the pods and the attachments."""
        self._claims_by_volume: Index[str, str] = Index()
        self._attachments_by_volume: Index[str, str] = Index()

    def handle_of(self, claim: VolumeClaim) -> Handle | None:
        """A claim without a volume counts as one volume of its class's provisioner."""
        if volume := self._catalog.volumes.get(claim.volume):
            return volume.handle
        if storage_class := self._catalog.classes.get(claim.storage_class):
            provisioner = storage_class.provisioner
            return Handle(MIGRATED_DRIVERS.get(provisioner, provisioner), f" claim {claim.key}")
        return None

    def handles_of(self, pod: Pod) -> list[Handle]:
        handles = [disk.handle for disk in pod.constraints.disks]
        handles += (self.handle_of(claim) for _, claim in self._catalog.claims_of(pod))
        return [handle for handle in handles if handle]

    def shift(self, pod: Pod, host: Host, sign: int) -> None:
        for disk in pod.constraints.disks:
            _tally(self.disks, (disk.kind, disk.identity, disk.shareable), host.row, sign)
            self._mount(disk.handle, host, sign)
        for wanted in pod.constraints.claims:
            key = claim_key(pod, wanted)
            if key not in self._users and (handle := self._resolve(key)):
                self._claim_handles[key] = handle
            _tally(self._users, key, host.row, sign)
            self._mount(self._claim_handles.get(key), host, sign)
            if key not in self._users:
                self._claim_handles.pop(key, None)
            if wanted.owner is None and not _count(self.named, key, sign):
                self._signals.fire((Gain.UNUSED_CLAIM, key))

    def note_claim(self, key: str, old: VolumeClaim | None, new: VolumeClaim | None) -> None:
        if old and old.volume:
            self._claims_by_volume.unlink(old.volume, key)
        if new and new.volume:
            self._claims_by_volume.link(new.volume, key)
        self._recount_claims([key])

    def note_volume(self, name: str) -> None:
        self._recount_claims(self._claims_by_volume.get(name, ()))
        for attachment in self._attachments_by_volume.get(name, ()):
            self._recount_attachment(attachment)

    def note_class(self) -> None:
        self._recount_claims(self._users)

    def note_attachment(self, name: str, old: Attachment | None, new: Attachment | None) -> None:
        if old:
            self._attachments_by_volume.unlink(old.volume, name)
        if new:
            self._attachments_by_volume.link(new.volume, name)
        self._recount_attachment(name)

    def note_csi_node(self, name: str, old: CsiNode | None, new: CsiNode | None) -> None:
        old, new = old or CsiNode(name=name), new or CsiNode(name=name)
        for driver in {**old.limits, **new.limits}:
            limit = new.limits.get(driver, UNLIMITED)
            self.limits.set(driver, name, limit)
            if limit > old.limits.get(driver, UNLIMITED):
                self._signals.fire((Gain.ATTACH_SLOT, driver))
        for driver in sorted({*old.drivers} ^ {*new.drivers}):
            self.registered.set(driver, name, driver in new.drivers)
            if driver in new.drivers:
                self._signals.fire((Gain.DRIVER, driver))
        for plugin in sorted({*old.migrated_plugins} ^ {*new.migrated_plugins}):
            self.migrated.set(plugin, name, plugin in new.migrated_plugins)
            self._signals.fire((Gain.MIGRATION, plugin))

    def check_invariants(self, placed: list[tuple[Pod, int]]) -> None:
        catalog = self._catalog
        disks = [(disk, row) for pod, row in placed for disk in pod.constraints.disks]
        claims = [(claim_key(p, c), c, row) for p, row in placed for c in p.constraints.claims]
        assert _flat(self.disks) == Counter(
            ((d.kind, d.identity, d.shareable), r) for d, r in disks
        )
        assert _flat(self._users) == Counter((key, row) for key, _, row in claims)
        assert self.named == Counter(key for key, wanted, _ in claims if wanted.owner is None)
        handles = {key: handle for key, _, _ in claims if (handle := self._resolve(key))}
        assert self._claim_handles == handles
        mounts = [(disk.handle, row) for disk, row in disks if disk.handle]
        mounts += [(handles[key], row) for key, _, row in claims if key in handles]
        assert _flat(self.mounted) == Counter(mounts)
        attached = {name: held for name in catalog.attachments if (held := self._attached(name))}
        assert self._attachment_handles == attached
        holds = Counter((handle, self._nodes.rows[row].name) for handle, row in mounts)
        holds.update(attached.values())
        assert self._holds == holds
        self.counts.check_invariants(Counter((handle.driver, node) for handle, node in holds))
        csi_nodes = catalog.csi_nodes.values()
        self.limits.check_invariants(
            {(driver, n.name): limit for n in csi_nodes for driver, limit in n.limits.items()}
        )
        self.migrated.check_invariants(
            {(plugin, each.name): 1 for each in csi_nodes for plugin in each.migrated_plugins}
        )
        self.registered.check_invariants(
            {(driver, each.name): 1 for each in csi_nodes for driver in each.drivers}
        )
        assert self._claims_by_volume.pairs() == {
            (claim.volume, key) for key, claim in catalog.claims.items() if claim.volume
        }
        assert self._attachments_by_volume.pairs() == {
            (each.volume, name) for name, each in catalog.attachments.items()
        }

    def _resolve(self, key: str) -> Handle | None:
        claim = self._catalog.claims.get(key)
        return self.handle_of(claim) if claim else None

    def _attached(self, name: str) -> tuple[Handle, str] | None:
        attachment = self._catalog.attachments.get(name)
        volume = self._catalog.volumes.get(attachment.volume) if attachment else None
        if attachment is None or volume is None or volume.handle is None or volume.in_tree:
            return None
        return Handle(attachment.driver, volume.handle.id), attachment.node

    def _recount_claims(self, keys: Iterable[str]) -> None:
        for key in keys:
            if key not in self._users:
                continue
            old, new = self._claim_handles.pop(key, None), self._resolve(key)
            if new:
                self._claim_handles[key] = new
            if old == new:
                continue
            for row, pods in self._users[key].counts.items():
                host = self._nodes.rows[row]
                before = self.counts.get(old.driver, host.name) if old else 0
                self._mount(old, host, -pods)
                self._mount(new, host, pods)
                if old and self.counts.get(old.driver, host.name) < before:
                    self._signals.fire((Gain.ATTACH_SLOT, old.driver))

    def _recount_attachment(self, name: str) -> None:
        old, new = self._attachment_handles.pop(name, None), self._attached(name)
        if new:
            self._attachment_handles[name] = new
            self._hold(*new, 1)
        if old:
            self._hold(*old, -1)
            if old not in self._holds:
                self._signals.fire((Gain.ATTACH_SLOT, old[0].driver))

    def _mount(self, handle: Handle | None, host: Host, pods: int) -> None:
        if handle is not None:
            _tally(self.mounted, handle, host.row, pods)
            self._hold(handle, host.name, pods)
            if pods > 0 and self.mounted[handle].counts[host.row] == pods:
                self._signals.fire((Gain.MOUNTED, handle))

    def _hold(self, handle: Handle, node: str, amount: int) -> None:
        was_held = (handle, node) in self._holds
        if change := bool(_count(self._holds, (handle, node), amount)) - was_held:
            self.counts.set(handle.driver, node, self.counts.get(handle.driver, node) + change)


def _count(counts: dict[K, int], key: K, amount: int) -> int:
    if total := counts.get(key, 0) + amount:
        counts[key] = total
    else:
        del counts[key]
    return total


def _tally(tallies: dict[K, Tally], key: K, row: int, amount: int) -> None:
    tally = tallies.get(key) or tallies.setdefault(key, Tally())
    tally.add(row, amount)
    if not tally.counts:
        del tallies[key]


def _flat(tallies: dict[K, Tally]) -> dict[tuple[K, int], int]:
    assert all(tally.counts for tally in tallies.values())
    return {(key, row): n for key, tally in tallies.items() for row, n in tally.counts.items()}
