"""Storage objects, reduced to what placement depends on."""

from corral.model.values import Value


class Disk(Value, frozen=True):
    """An inline volume that two pods on one node may be unable to share."""

    kind: str
    identity: str
    read_only: bool = False
