"""The columns that tables may have, and the many ways in which a header names them."""

import re
from dataclasses import dataclass
from functools import lru_cache

from corral.config.problems import closest
from corral.sim.inputs.units import SECONDS, units_of

GPU = "nvidia.com/gpu"

_SYNONYMS = {
    "name": "name id",
    "namespace": "namespace ns",
    "job": "job jobname jobid application app appid",
    "arrival": "arrival arrivaltime arrives submit submitted submittime start starttime",
    "duration": "duration runtime",
    "limit": "limit timelimit activedeadline",
    "expected runtime": "expectedruntime",
    "queue": "queue queuename",
    "user": "user username",
    "groups": "groups group",
    "pods": "pods replicas",
    "priority": "priority",
    "gang": "gang",
    "required level": "requiredlevel requiredtopology",
    "preferred level": "preferredlevel preferredtopology",
    "selector": "selector nodeselector",
    "tolerations": "tolerations tolerates",
    "pool": "pool nodepool poolname node nodename sn",
    "nodes": "nodes count nodecount",
    "max pods": "maxpods",
    "labels": "labels",
    "levels": "levels",
    "taints": "taints",
    "cpu": "cpu cpus vcore vcores vcpu vcpus cores",
    "memory": "memory mem ram",
    "ephemeral-storage": "ephemeralstorage",
    GPU: "gpu gpus numgpu",
    # The rest of the Alibaba trace's.
    "model": "model gpumodel",
    "gpu_milli": "gpumilli",
    "gpu_spec": "gpuspec",
    "creation_time": "creationtime",
    "scheduled_time": "scheduledtime",
    "deletion_time": "deletiontime",
}
_KEYS = {synonym: key for key, synonyms in _SYNONYMS.items() for synonym in synonyms.split()}
TIMES = (
    *("arrival", "duration", "limit", "expected runtime"),
    *("creation_time", "scheduled_time", "deletion_time"),
)
_EXTENDED = re.compile(
    r"([a-z0-9.-]+\.[a-z]+/[A-Za-z0-9_.-]+|hugepages-[0-9]+[KMG]i)\s*(?:[(\[](\w+)[)\]])?"
)
_WORD = re.compile(r"[^\W_]+")

JOBS_ONLY = frozenset(
    {*TIMES, "job", "namespace", "queue", "user", "groups", "priority", "gang", "selector"}
    | {"tolerations", "gpu_milli", "gpu_spec", "required level", "preferred level"}
)
NODES_ONLY = frozenset({"pool", "nodes", "max pods", "labels", "taints", "model"})


@dataclass(frozen=True, slots=True)
class Column:
    key: str
    unit: str = ""

    @property
    def is_resource(self) -> bool:
        is_native = self.key in ("cpu", "memory", "ephemeral-storage")
        return is_native or "/" in self.key or self.key.startswith("hugepages-")


@lru_cache(maxsize=1024)
def recognise(header: str) -> Column | None:
    """Read `Memory (GiB)`, `cpu_milli`, `ARRIVAL TIME` or `example.com/fpga`."""
    if header.lower() == GPU:
        return Column(GPU)
    if extended := _EXTENDED.fullmatch(header) or _EXTENDED.fullmatch(header.lower()):
        unit = (extended[2] or "").lower()
        return Column(extended[1], unit) if not unit or unit in units_of(extended[1]) else None
    text = "".join(_WORD.findall(header.lower())).removesuffix("perpod").removesuffix("pernode")
    for length in range(min(len(text), 20), 0, -1):
        if key := _KEYS.get(text[:length]):
            column, unit = Column(key), text[length:]
            if not unit or (key == "arrival" and unit == "utc"):
                return column
            units = SECONDS if key in TIMES else units_of(key) if column.is_resource else ()
            if unit in units:
                return Column(key, unit)
    return None


def probably_meant(header: str) -> str:
    """Return the column of which an unknown header is likely a misspelling."""
    words = _WORD.findall(header.lower())
    if words and (key := _KEYS.get(words[0])) in ("arrival", "duration", "cpu", "memory", GPU):
        return str(key)  # Perhaps with a unit that we do not know.
    # A column named "level" is more often a priority or a log's, so it is only ignored.
    names = [name for name in _KEYS if len(name) > 3 and name != "levels"]
    return _KEYS.get(closest("".join(words), names, 0.8), "")
