"""The levels of the network, and whether those that queues ask for are among them."""

from collections.abc import Iterator, Sequence

from corral.config.document import Document, QueueSpec
from corral.config.problems import Problem, closest, quote
from corral.model.names import is_label_key
from corral.model.topology import HOSTNAME, TIER, depth_of

SETTING = "corral.topology.levels"
REQUIRED, PREFERRED = "corral.topology.required", "corral.topology.preferred"
MAX_LEVELS = 16

PRESETS = {
    preset: tuple(prefix + level for level in levels)
    for preset, prefix, levels in (
        ("gke", "cloud.google.com/gce-topology-", ("block", "subblock", "host")),
        ("eks", "topology.k8s.aws/network-node-layer-", ("1", "2", "3")),
        (
            "oci",
            "oci.oraclecloud.com/rdma.",
            ("hpc_island_id", "network_block_id", "local_block_id"),
        ),
        ("nvidia", "network.topology.nvidia.com/", ("core", "spine", "leaf")),
    )
}


def parse_levels(text: str) -> tuple[str, ...]:
    """Return the label keys, top first, without the node's own. Raises `ValueError`."""
    words = filter(None, map(str.strip, text.split(",")))
    keys = [key for word in words for key in PRESETS.get(word.lower(), (word,))]
    if len(keys) > MAX_LEVELS:
        raise ValueError(f"{len(keys)} levels are more than the limit of {MAX_LEVELS}")
    for key in keys:
        if not is_label_key(key):
            raise ValueError(
                f"{quote(key)} is not a node label's key or one of {', '.join(PRESETS)}; "
                "list the levels top first, separated by commas"
            )
        if keys.count(key) > 1:
            raise ValueError(f"{quote(key)} is listed twice")
    if HOSTNAME in keys[:-1]:
        raise ValueError(f"{HOSTNAME} can only be last, since the levels go top first")
    return tuple(key for key in keys if key != HOSTNAME)


def parse_level(text: str) -> str:
    """Read a queue's level. `none` undoes what the queue inherits."""
    return "" if text.strip().lower() == "none" else text.strip()


def unknown_levels(document: Document, levels: Sequence[str]) -> Iterator[Problem]:
    """Warn of each queue that asks for a level which does not exist."""
    for partition in document.partitions:
        for root in partition.queues or ():
            yield from _unknown_below(root, "root", levels)


def _unknown_below(queue: QueueSpec, path: str, levels: Sequence[str]) -> Iterator[Problem]:
    known = f"the levels are {', '.join((*levels, HOSTNAME))}"
    templates = [queue.childtemplate.properties] if queue.childtemplate else []
    for properties in (queue.properties, *templates):
        for key in (REQUIRED, PREFERRED):
            name = parse_level(properties.get(key, ""))
            if name and depth_of(name, levels) is None:
                outcome = "its gangs wait" if key == REQUIRED else "it has no effect"
                yield Problem(
                    message=f"{key}: {quote(name)} is not a level, so {outcome}; "
                    + (known if levels else f"{SETTING} is not set"),
                    line=properties.lines[key],
                    queue=path,
                    suggestion="" if name.startswith(TIER) else closest(name, levels, 0.9),
                )
    for child in queue.queues or ():
        yield from _unknown_below(child, f"{path}.{child.name.lower()}", levels)
