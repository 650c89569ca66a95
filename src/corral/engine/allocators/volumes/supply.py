"""Where a claim that waits for its first consumer could get a volume, and what it was promised.

A `Choice` is assumed for as long as anyone holds it: a pod that is charged to a node, or a write
that the watch has not shown yet. Pods that share a claim hold the same choice. A choice that
events have overtaken is simply passed over, so holding and releasing never depend on the state
of the cluster and are exact inverses.

A claim that is to be provisioned ties its pods to the selected node, as kube-scheduler has it.
A gang could then never share one, so pods that are placed before the choice is written may go
elsewhere if the claim's access modes allow that. None is bound before it can reach the volume.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from corral.engine.allocators.volumes.catalog import Catalog, Gain, Index
from corral.engine.allocators.volumes.pool import NONE, Pool
from corral.engine.state.nodes.table import Column, Host, Mask, NodeTable
from corral.engine.state.signals import Change, Signals, Topic, node_label
from corral.model.selectors import NodeTerms
from corral.model.volumes import CsiDriver, StorageCapacity, Volume, VolumeClaim


class Choice(NamedTuple):
    """A claim is to get an existing volume, or else a new one on a node."""

    claim: str
    claim_uid: str
    volume: str = ""
    volume_uid: str = ""
    node: str = ""


class Match(NamedTuple):
    """The existing volumes for one claim."""

    claim: VolumeClaim
    found: Mask
    """The nodes that have one."""
    node: str = ""
    """The node for which the claim is being provisioned, if any."""
    volume: Volume | None = None
    """The only candidate, if one is set aside for the claim."""
    final: bool = False
    """That volume is being bound, so provisioning another is out of the question."""
    ranks: Column | None = None
    shared: bool = False
    """The pod need not go to `node` to share the volume that will be made."""


def reachable(nodes: NodeTable, affinity: NodeTerms) -> Mask:
    """Never modify the result."""
    return nodes.cached((Volume, affinity), lambda: nodes.matching_any(affinity))


def label_topics(affinity: NodeTerms) -> Iterator[Topic]:
    return (node_label(each.key) for term in affinity for each in term.requirements)


class Supply:
    def __init__(self, catalog: Catalog, nodes: NodeTable, signals: Signals) -> None:
        self._catalog = catalog
        self._nodes = nodes
        self._signals = signals
        self._free: dict[str, Pool[Volume]] = {}
        self._capacity: dict[str, Pool[StorageCapacity]] = {}
        self._set_aside: Index[str, str] = Index()
        """Volumes by the claim that they name."""
        self.held: dict[Hashable, tuple[Choice, ...]] = {}
        self._choices: dict[str, Counter[Choice]] = {}
        self._sent: Index[Choice, Hashable] = Index()
        """The holders that are writes."""
        self._promised: Index[tuple[str, str], Choice] = Index()
        self.refused: Index[str, str] = Index()
        """By claim, the nodes that its provisioner has lately turned down."""

    def note_claim(self, key: str, old: VolumeClaim | None, new: VolumeClaim | None) -> None:
        for choice in self._choices.get(key, ()):
            self._review_promise(choice)
        if old is None or new is None or new.volume or new.uid != old.uid:
            self.refused.pop(key, None)

    def note_volume(self, old: Volume | None, new: Volume | None) -> None:
        if old and old.unclaimed:
            self._free[old.storage_class].remove(old.name)
            if not self._free[old.storage_class]:
                del self._free[old.storage_class]
        if old and old.claim:
            self._set_aside.unlink(old.claim.key, old.name)
            self._signals.fire((VolumeClaim, old.claim.key))
        if new and new.unclaimed:
            if new.storage_class not in self._free:
                self._free[new.storage_class] = Pool(self._nodes)
            self._free[new.storage_class].put(new.name, new, new.size, new.affinity)
            self._offer(new)
        if new and new.claim:
            self._set_aside.link(new.claim.key, new.name)
            self._signals.fire((VolumeClaim, new.claim.key))

    def note_capacity(self, old: StorageCapacity | None, new: StorageCapacity | None) -> None:
        if new and new.storage_class not in self._capacity:
            self._capacity[new.storage_class] = Pool(self._nodes)
        if old:
            self._capacity[old.storage_class].remove(old.key)
        if new:
            self._capacity[new.storage_class].put(new.key, new, new.size, (new.nodes,))
            same_place = old and (old.storage_class, old.nodes) == (new.storage_class, new.nodes)
            if not (old and same_place and new.size <= old.size):
                self._signals.fire((Gain.CAPACITY, new.storage_class))
        if old and not self._capacity[old.storage_class]:
            del self._capacity[old.storage_class]

    def forgive(self, claim: str) -> None:
        if self.refused.pop(claim, None):
            self._signals.fire((VolumeClaim, claim))

    def hold(self, holder: Hashable, choices: tuple[Choice, ...], *, sent: bool = False) -> None:
        self.held[holder] = choices
        for choice in choices:
            if sent:
                self._sent.link(choice, holder)
            counts = self._choices.setdefault(choice.claim, Counter())
            counts[choice] += 1
            if counts[choice] == 1:
                self._review_promise(choice)
                self._signals.fire((VolumeClaim, choice.claim))

    def release(self, holder: Hashable) -> None:
        for choice in self.held.pop(holder, ()):
            if holder in self._sent.get(choice, ()):
                self._sent.unlink(choice, holder)
            counts = self._choices[choice.claim]
            counts[choice] -= 1
            if not counts[choice]:
                del counts[choice]
                if not counts:
                    del self._choices[choice.claim]
                self._review_promise(choice)
                self._signals.fire((VolumeClaim, choice.claim))

    def assumed(self, claim: VolumeClaim) -> Choice | None:
        """Return the choice that is held for a delayed claim and can still be carried out."""
        held = self._choices.get(claim.key, ())
        return min((each for each in held if self.stands(each, claim)), default=None)

    def selected_node(self, claim: VolumeClaim) -> str:
        """A node that has been deleted ties nobody, and the next choice is written over it."""
        return claim.selected_node if self._exists(claim.selected_node) else ""

    def stands(self, choice: Choice, claim: VolumeClaim) -> bool:
        if choice.claim_uid != claim.uid or self.selected_node(claim) not in ("", choice.node):
            return False
        if not choice.volume:
            return self._exists(choice.node)
        volume = self._catalog.volumes.get(choice.volume)
        return volume is not None and volume.uid == choice.volume_uid and volume.can_serve(claim)

    def matches(self, claims: list[VolumeClaim]) -> Iterator[Match]:
        """Give each of a pod's delayed claims, smallest first, its pick on every node."""
        nowhere = np.zeros(self._nodes.size, dtype=np.bool_)
        taken: dict[str, list[Column]] = {}
        for claim in sorted(claims, key=attrgetter("size")):
            assumed = self.assumed(claim)
            if node := self.selected_node(claim):
                yield Match(claim, nowhere, node)
            elif assumed and assumed.node:
                shared = claim.spans_nodes and assumed not in self._sent
                yield Match(claim, nowhere, assumed.node, shared=shared)
            elif volume := self._catalog.volumes[assumed.volume] if assumed else self._own(claim):
                found = reachable(self._nodes, volume.affinity)
                yield Match(claim, found, "", volume, bool(assumed) or volume.bound_by_controller)
            elif pool := self._free.get(claim.storage_class):
                sort = (claim.access_modes, claim.block, claim.attributes_class, claim.selector)
                suitable = pool.passing(sort, partial(Volume.suits, claim=claim))
                earlier = taken.setdefault(claim.storage_class, [])
                ranks = pool.smallest(pool.at_least(claim.size) & suitable, earlier)
                earlier.append(ranks)
                yield Match(claim, ranks != NONE, ranks=ranks)
            else:
                yield Match(claim, nowhere)

    def with_capacity(self, claim: VolumeClaim) -> Mask:
        """Return the nodes where the provisioner has room for a claim, as far as it says."""
        driver = self._catalog.drivers.get(self._catalog.classes[claim.storage_class].provisioner)
        if driver is None or not driver.reports_capacity:
            return self._nodes.present
        if pool := self._capacity.get(claim.storage_class):
            return pool.reaching(pool.at_least(claim.size))
        return np.zeros(self._nodes.size, dtype=np.bool_)

    def choose(self, claims: list[VolumeClaim], host: Host) -> tuple[Choice, ...]:
        """Say what each delayed claim gets on a host. One that can get nothing is left out."""
        choices = []
        for claim, found, node, volume, final, ranks, shared in self.matches(claims):
            provisions = self._catalog.classes[claim.storage_class].provisions
            if found[host.row]:
                if ranks is not None:
                    volume = self._free[claim.storage_class].item(ranks[host.row])
                assert volume is not None
                choices.append(Choice(claim.key, claim.uid, volume.name, volume.uid))
            elif provisions and not final and (shared or node in ("", host.name)):
                choices.append(Choice(claim.key, claim.uid, node=node or host.name))
        return tuple(choices)

    def topics(self, claim: VolumeClaim) -> Iterator[Topic]:
        """Name what could give a delayed claim more nodes, beside a change to it or its class."""
        name = claim.storage_class
        storage_class, assumed = self._catalog.classes[name], self.assumed(claim)
        if assumed and assumed.volume:
            yield Volume, assumed.volume
        elif assumed or claim.selected_node:
            yield Change.NODES
        yield from ((Gain.FREE_VOLUME, name), (Gain.CAPACITY, name))
        yield CsiDriver, storage_class.provisioner
        yield from label_topics(storage_class.topologies)
        if name in self._free or name in self._capacity or claim.key in self._set_aside:
            yield Change.NODE_LABELS

    def check_invariants(self) -> None:
        catalog = self._catalog
        held = Counter(choice for choices in self.held.values() for choice in choices)
        assert all(self._choices.values())
        assert held == {k: n for counts in self._choices.values() for k, n in counts.items()}
        assert all(choice in self.held[holder] for choice, holder in self._sent.pairs())
        promises = {((c.volume, c.volume_uid), c) for c in held if self._is_promise(c)}
        assert promises == self._promised.pairs()
        assert self._set_aside.pairs() == {
            (each.claim.key, each.name) for each in catalog.volumes.values() if each.claim
        }
        assert all(self._free.values())
        assert all(self._capacity.values())
        assert {
            (name, key): (volume.uid, volume.size, volume.affinity, volume.labels, offered)
            for name, pool in self._free.items()
            for key, (volume, offered) in pool.contents().items()
        } == {
            (v.storage_class, key): (v.uid, v.size, v.affinity, v.labels, not self._is_promised(v))
            for key, v in catalog.volumes.items()
            if v.unclaimed
        }
        assert {
            (name, key): (each.size, each.nodes, offered)
            for name, pool in self._capacity.items()
            for key, (each, offered) in pool.contents().items()
        } == {(c.storage_class, k): (c.size, c.nodes, True) for k, c in catalog.capacities.items()}
        assert all(not catalog.claims[key].volume for key, _ in self.refused.pairs())

    def _exists(self, node: str) -> bool:
        return (host := self._nodes.hosts.get(node)) is not None and host.node is not None

    def _own(self, claim: VolumeClaim) -> Volume | None:
        volumes = (
            self._catalog.volumes[name] for name in sorted(self._set_aside.get(claim.key, ()))
        )
        return next((volume for volume in volumes if volume.can_serve(claim)), None)

    def _is_promise(self, choice: Choice) -> bool:
        """A bound claim keeps its promise, since the volume's watch may lag behind."""
        claim = self._catalog.claims.get(choice.claim)
        return (
            bool(choice.volume)
            and choice in self._choices.get(choice.claim, ())
            and claim is not None
            and claim.uid == choice.claim_uid
            and claim.volume in ("", choice.volume)
        )

    def _is_promised(self, volume: Volume) -> bool:
        return (volume.name, volume.uid) in self._promised

    def _review_promise(self, choice: Choice) -> None:
        key = (choice.volume, choice.volume_uid)
        is_promise = self._is_promise(choice)
        if is_promise != (choice in self._promised.get(key, ())):
            (self._promised.link if is_promise else self._promised.unlink)(key, choice)
            volume = self._catalog.volumes.get(choice.volume)
            if volume and volume.unclaimed:
                self._offer(volume)

    def _offer(self, volume: Volume) -> None:
        is_free = not self._is_promised(volume)
        self._free[volume.storage_class].offer(volume.name, is_free)
        if is_free:
            self._signals.fire((Gain.FREE_VOLUME, volume.storage_class))
