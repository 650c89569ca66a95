"""HAMi's annotations and resources: the cards of a node, and the shares of a pod."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from sys import intern
from typing import Annotated

import msgspec
from msgspec.structs import replace

from corral.kube.decode.wire import DecodeError, Parser, Wire, quote
from corral.model import hami
from corral.model.devices import Capacity, Device, DeviceId, DeviceRequest, DeviceSlice, Grant
from corral.model.resources import Amounts, Resources
from corral.model.selectors import parse_int64
from corral.model.values import FrozenMap

REGISTER = "hami.io/node-nvidia-register"
ALLOCATED = "hami.io/vgpu-devices-allocated"
MEMORY = "nvidia.com/gpumem"
MEMORY_PERCENT = "nvidia.com/gpumem-percentage"
CORES = "nvidia.com/gpucores"
VENDOR = "NVIDIA"
_MAX_CARDS = 128

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Card(Wire):
    id: str
    count: _Count = 0
    devmem: _Count = 0
    devcore: _Count = 0
    type: str = ""
    health: bool = False
    mode: str = ""


_parse_cards = Parser(list[Card])


def read_register(text: str) -> list[Card]:
    """Read a node's annotation, in either of its formats. Raises `DecodeError`."""
    path = f"annotation {REGISTER}"
    if is_json(text):
        cards = _parse_cards(text.encode(errors="replace"), path)
    else:
        cards = [_older_card(entry, path) for entry in text.strip().split(":") if entry]
    if len(cards) > _MAX_CARDS:
        raise DecodeError(f"{path}: has {len(cards)} cards, and the limit is {_MAX_CARDS}")
    for card in cards:
        if not card.id or any(separator in card.id for separator in ",:;"):
            raise DecodeError(f"{path}: {quote(card.id)} is not the ID of a card")
    if len({card.id for card in cards}) < len(cards):
        raise DecodeError(f"{path}: two cards have the same ID")
    return cards


def is_json(register: str) -> bool:
    """Before HAMi 2.8 it was a list with commas and colons."""
    return register.lstrip().startswith(("[", "{"))


def _older_card(entry: str, path: str) -> Card:
    fields = entry.split(",")
    numbers = [n for n in map(parse_int64, fields[1:4]) if n is not None and 0 <= n < 2**31]
    if len(fields) not in (7, 9) or len(numbers) != 3:
        raise DecodeError(f"{path}: {quote(entry)} is not id,count,devmem,devcore,type,numa,health")
    count, memory, cores = numbers
    mode = fields[8] if len(fields) == 9 else ""
    return Card(fields[0], count, memory, cores, fields[4], fields[6] == "true", mode)


def slice_name(node: str) -> str:
    return f" hami/{node}"


@lru_cache(maxsize=16)  # It is asked for once for the node, and once for itself.
def read_cards(node: str, register: str) -> DeviceSlice:
    """Describe the cards that can be shared. HAMi's own MIG partitioning is not supported."""
    empty = DeviceSlice(name=slice_name(node), driver=hami.DRIVER, pool=node, node=node)
    try:
        cards = read_register(register)
    except DecodeError as error:
        return replace(empty, flaw=str(error))
    devices = (
        Device(
            id=DeviceId(hami.DRIVER, node, card.id),
            attributes=FrozenMap({hami.TYPE: intern(card.type), hami.UUID: card.id}),
            capacity=_capacities(card.devmem, card.devcore, card.count),
            is_shareable=True,
            node=node,
        )
        for card in cards
        if card.health and card.mode != "mig"
    )
    return replace(empty, devices=tuple(devices))


@lru_cache(maxsize=64)
def _capacities(memory: int, cores: int, sharers: int) -> FrozenMap[str, Capacity]:
    amounts = {hami.MEMORY: memory, hami.CORES: cores, hami.SHARERS: sharers}
    return FrozenMap({name: Capacity(amount) for name, amount in amounts.items()})


def with_shares(allocatable: Resources, cards: DeviceSlice) -> Resources:
    """Add the resources that HAMi's pods request, and that its nodes do not advertise."""
    sums = {
        MEMORY: sum(each.capacity[hami.MEMORY].value for each in cards.devices),
        MEMORY_PERCENT: 100 * len(cards.devices),
        CORES: sum(each.capacity[hami.CORES].value for each in cards.devices),
    }
    return FrozenMap(sorted(({k: v for k, v in sums.items() if v} | allocatable).items()))


class CardChoice(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """The annotations by which a pod narrows its cards. Each is a list, with commas."""

    types: str = ""
    other_types: str = ""
    uuids: str = ""
    other_uuids: str = ""

    def selectors(self) -> tuple[str, ...]:
        card = f"device.attributes['{hami.DRIVER}']"
        by_type = f"{{}}.exists(type_, {card}.type.upperAscii().contains(type_))"
        by_uuid = f"({card}.uuid in {{}})"
        tests = (
            (by_type, self.types.upper()),
            (f"!{by_type}", self.other_types.upper()),
            (by_uuid, self.uuids),
            (f"!{by_uuid}", self.other_uuids),
        )
        return tuple(
            test.format(msgspec.json.encode(words).decode())
            for test, text in tests
            if (words := [word for word in map(str.strip, text.split(",")) if word])
        )


def read_shares(
    containers: Iterable[tuple[str, Amounts]], choice: CardChoice | None = None
) -> tuple[DeviceRequest, ...]:
    """Take each container's name and request. A pod of plain whole GPUs has no shares."""
    users = [(name, request) for name, request in containers if request.get(hami.GPU)]
    selectors = choice.selectors() if choice and users else ()
    if not selectors and all(
        it.keys().isdisjoint((MEMORY, MEMORY_PERCENT, CORES)) for _, it in users
    ):
        return ()
    shares = (
        hami.share(
            name,
            request[hami.GPU],
            memory=request.get(MEMORY, 0),
            percent=request.get(MEMORY_PERCENT, 0),
            cores=min(request.get(CORES, 0), 100),
        )
        for name, request in users
    )
    return tuple(replace(each, selectors=selectors) for each in shares)


def read_grants(text: str, node: str, containers: Sequence[str]) -> tuple[Grant, ...]:
    """Read a bound pod's cards. One whose amounts cannot be read counts as wholly taken."""
    entries = text.removesuffix(";").split(";")
    # From HAMi 2.9 the init containers come first, so count from the end.
    users = [*[""] * len(entries), *containers][-len(entries) :]
    grants = []
    for user, entry in zip(users, entries, strict=True):
        for card, *rest in (each.split(",") for each in entry.split(":") if each):
            memory, cores = (parse_int64(each) for each in [*rest[1:], "", ""][:2])
            consumed = None
            if memory is not None and cores is not None and memory >= 0 and 0 <= cores < 100:
                amounts = {hami.MEMORY: memory, hami.CORES: cores, hami.SHARERS: 1}
                consumed = FrozenMap(amounts)
            grants.append(Grant(user, DeviceId(hami.DRIVER, node, card), consumed))
    return tuple(grants[: _MAX_CARDS * 4])
