"""Fractions of a GPU for inputs that describe no devices. They are played through HAMi's cards."""

from collections.abc import Mapping
from fractions import Fraction

from msgspec.structs import replace

from corral.kube.decode.hami import slice_name, with_shares
from corral.model import hami
from corral.model.devices import Capacity, Device, DeviceId, DeviceRequest, DeviceSlice, Quantities
from corral.model.nodes import Node
from corral.model.pods import Pod
from corral.model.quantity import GPU_MODEL, WHOLE_DEVICE
from corral.model.values import FrozenMap
from corral.sim.scenario import Scenario

GPUS = "GPUs"
"""Stands for real GPUs in the results, since HAMi's nodes advertise each many times over."""
NOTE = (
    f"GPUs are shared as by HAMi, so a share counts as one {hami.GPU} in a quota, "
    f"and as itself under {GPU_MODEL}MODEL"
)

_MAX_CARDS = 128
_SHARERS = 100
_SIZES = {hami.MEMORY: 80_000, hami.CORES: 100, hami.SHARERS: _SHARERS}
_CAPACITY = FrozenMap({name: Capacity(size) for name, size in _SIZES.items()})


class Cards:
    """The nodes and devices of a scenario, with cards for plain GPUs if a table shares those."""

    def __init__(self, scenario: Scenario) -> None:
        self.nodes, self.objects = dict(scenario.nodes), list(scenario.devices)
        listed = {each.node for each in self._pools()}
        for name, node in scenario.nodes.items() if scenario.shares_gpus else ():
            if name not in listed and 0 < node.allocatable.get(hami.GPU, 0) <= _MAX_CARDS:
                self.nodes[name], pool = with_cards(node)
                self.objects.append(pool)
        self._by_node = {each.node: each.devices for each in self._pools()}

    def __bool__(self) -> bool:
        return bool(self._by_node)

    def used_by(self, pod: Pod) -> int:
        """Return the thousandths of real GPUs that a bound pod has."""
        if not pod.cards:
            return pod.request.get(hami.GPU, 0) * WHOLE_DEVICE
        sizes = {card.id: card.capacity for card in self._by_node.get(pod.node or "", ())}
        return sum(_share(grant.consumed, sizes.get(grant.device)) for grant in pod.cards)

    def _pools(self) -> list[DeviceSlice]:
        slices = (each for each in self.objects if isinstance(each, DeviceSlice))
        return [each for each in slices if each.driver == hami.DRIVER]


def _share(consumed: Quantities | None, sizes: Mapping[str, Capacity] | None) -> int:
    if consumed is None or sizes is None:
        return WHOLE_DEVICE
    return max(
        WHOLE_DEVICE * consumed.get(name, 0) // max(sizes[name].value, 1)
        for name in (hami.MEMORY, hami.CORES)
    )


def fraction(count: int, thousandths: int) -> DeviceRequest:
    return hami.share("main", count, percent=Fraction(100 * thousandths, WHOLE_DEVICE))


def with_cards(node: Node) -> tuple[Node, DeviceSlice]:
    """Return a node as HAMi would advertise it, and a card for each of its GPUs."""
    count, name = node.allocatable[hami.GPU], node.name
    ids = (DeviceId(hami.DRIVER, name, f"gpu-{number}") for number in range(count))
    cards = tuple(Device(id=id, node=name, capacity=_CAPACITY, is_shareable=True) for id in ids)
    pool = DeviceSlice(
        name=slice_name(name), driver=hami.DRIVER, pool=name, node=name, devices=cards
    )
    allocatable = FrozenMap({**node.allocatable, hami.GPU: count * _SHARERS})
    return replace(node, allocatable=with_shares(allocatable, pool)), pool
