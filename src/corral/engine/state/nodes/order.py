"""The node sort policy: which of the feasible nodes a pod gets."""

from collections.abc import Mapping
from heapq import heapify, heappop, heappush, heapreplace

import numpy as np

from corral.engine.state.nodes.table import Column, Host, Mask, NodeTable

# A key is a node's use in its high bits and the rank of its name in the low ones,
# so that one comparison applies the policy and breaks its ties.
_NAME_BITS = 22
_NAME_MASK = (1 << _NAME_BITS) - 1
_USE_SCALE = 1 << 36
_MAX_USE = 4.0
_ABSENT = np.iinfo(np.int64).max


class NodeOrder:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._weights: list[tuple[str, float]] = []
        self._direction = 1
        self._keys: Column = np.zeros(0, dtype=np.int64)
        self._heap: list[int] = []
        """Every node's key, mixed with outdated ones. This is faster than `argmin` for one node."""
        self._by_name: list[Host] = []
        self._version = -1

    def configure(self, *, binpacking: bool, weights: Mapping[str, float]) -> None:
        self._direction = -1 if binpacking else 1
        self._weights = [(name, weight) for name, weight in weights.items() if weight > 0]
        self._version = -1

    def first(self) -> Host:
        """Return the best node of a cluster that has any."""
        keys, heap = self._current_keys(), self._heap
        while keys.item((host := self._by_name[heap[0] & _NAME_MASK]).row) != heap[0]:
            heappop(heap)
        return host

    def first_of(self, mask: Mask, *, tightest: bool = False) -> Host | None:
        """Return the best node in `mask`. `tightest` packs, whatever the policy is."""
        rows = mask.nonzero()[0]
        if not len(rows):
            return None
        keys = self._current_keys()[rows]
        best = keys.argmax() if tightest and self._direction > 0 else keys.argmin()
        host: Host = self._nodes.rows[rows[best]]
        return host

    def _current_keys(self) -> Column:
        nodes = self._nodes
        if self._version != nodes.version:
            self._rebuild()
        keys, heap = self._keys, self._heap
        for host in nodes.shifted:
            if host.node is not None:
                old = keys.item(host.row)
                key = self._score(host) | old & _NAME_MASK
                if key != old:
                    keys[host.row] = key
                    (heapreplace if heap[0] == old else heappush)(heap, key)
        nodes.shifted.clear()
        if len(heap) > 4 * nodes.size:
            self._refill_heap()
        return keys

    def _score(self, host: Host) -> int:
        used, allocatable = host.used, host.allocatable
        if not used:
            return 0
        use = weights = 0.0
        for resource, weight in self._weights:
            if capacity := allocatable.get(resource):
                use += weight * used.get(resource, 0) / capacity
                weights += weight
        use = use / weights if weights else 0.0
        scaled = int((use if use < _MAX_USE else _MAX_USE) * _USE_SCALE + 0.5)
        return self._direction * scaled << _NAME_BITS

    def _rebuild(self) -> None:
        nodes = self._nodes
        scores = np.zeros(nodes.size, dtype=np.int64)
        if self._version < 0:
            nodes.shifted.update(dict.fromkeys(nodes.hosts.values()))
        else:
            scores[: len(self._keys)] = self._keys & ~_NAME_MASK
        self._by_name = [nodes.hosts[name] for name in sorted(nodes.hosts)]
        scores[[host.row for host in self._by_name]] |= np.arange(len(self._by_name))
        self._keys = np.where(nodes.present, scores, _ABSENT)
        self._version = nodes.version
        self._refill_heap()

    def _refill_heap(self) -> None:
        self._heap[:] = self._keys[self._nodes.present].tolist()
        heapify(self._heap)
