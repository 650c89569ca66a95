"""Every version of every pod, in order, from the API server. This shares no code with Corral.

A restarted API server cannot replay the last changes of its predecessor to a watch. The recorder
then lists the pods at each missing revision in turn, so the history has no gaps.
"""

import asyncio
import json
import re
import ssl
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

import aiohttp
import yaml

YUNIKORN = "yunikorn.apache.org/"
CANCELLED = "chaos.example/cancelled"
"""An owner sets this annotation before it deletes a pod."""
DEVICES = "chaos.example/devices"
"""How many devices a pod's claims ask for."""
LANES, CARD_MEMORY = 4, 16000
"""What a shareable device has, and each of HAMi's cards."""
PODS = "/api/v1/pods"
_UNITS = {"m": 1, "": 1000, "k": 1000_000, "Mi": 1000 * 2**20, "Gi": 1000 * 2**30}


def amounts(quantities):
    """Read the few forms of quantity that the workload uses, as thousandths."""
    found = {}
    for name, quantity in quantities.items():
        digits, unit = re.fullmatch(r"(\d+)(\D*)", str(quantity)).groups()
        found["cpu" if name == "vcore" else name] = int(digits) * _UNITS[unit]
    return found


def _unix(timestamp):
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else 0.0


@dataclass(frozen=True)
class Pod:
    """One version of a pod."""

    name: str
    request: dict
    queue: str
    app: str
    uid: str = ""
    version: int = 0
    seen_at: float = 0.0
    node: str = ""
    nominated_node: str = ""
    phase: str = "Pending"
    reason: str = ""
    gang_size: int = 0
    placeholder: bool = False
    of_job: bool = False
    evicted: bool = False
    cancelled: bool = False
    gone: bool = False
    started_at: float = 0.0
    ended_at: float = 0.0
    """In Unix time: its container's end, or else its deletion."""
    devices: int = 0
    cards: str = ""

    @classmethod
    def read(cls, manifest):
        metadata, spec, status = manifest["metadata"], manifest["spec"], manifest["status"]
        annotations = metadata.get("annotations", {})
        groups = json.loads(annotations.get(f"{YUNIKORN}task-groups", "[]"))
        (container,) = spec["containers"]
        [state] = [it["state"] for it in status.get("containerStatuses", ())] or [{}]
        end = state.get("terminated", {})
        return cls(
            name=metadata["name"],
            request=amounts({**container["resources"]["requests"], "pods": 1}),
            queue=metadata["labels"][f"{YUNIKORN}queue"],
            app=metadata["labels"][f"{YUNIKORN}app-id"],
            uid=metadata["uid"],
            version=int(metadata["resourceVersion"]),
            seen_at=time.monotonic(),
            node=spec.get("nodeName", ""),
            nominated_node=status.get("nominatedNodeName", ""),
            phase=status["phase"],
            reason=status.get("reason", ""),
            gang_size=sum(group["minMember"] for group in groups),
            placeholder=f"internal.{YUNIKORN}placeholder" in annotations,
            of_job=any(owner["kind"] == "Job" for owner in metadata.get("ownerReferences", ())),
            evicted=any(it["type"] == "DisruptionTarget" for it in status.get("conditions", ())),
            cancelled=CANCELLED in annotations,
            started_at=_unix(status.get("startTime")),
            ended_at=_unix(end.get("finishedAt") or metadata.get("deletionTimestamp")),
            devices=int(annotations.get(DEVICES, 0)),
            cards=annotations.get("hami.io/vgpu-devices-allocated", ""),
        )

    @property
    def over(self):
        return self.gone or self.phase in ("Succeeded", "Failed")

    @property
    def holds_room(self):
        return bool(self.node) and not self.over


@dataclass(frozen=True)
class History:
    changes: list
    nodes: dict
    """What is allocatable, by name. Like the queues, it stays the same for a whole run."""
    maximums: dict
    guarantees: dict
    unfinished_jobs: list
    notices: dict
    """The message of each `Preempted` event, by the uid of its pod. Faults lose some."""
    claim_changes: list = field(default_factory=list)


class Recorder:
    """Given another `path` and `kind`, it records those objects in place of pods."""

    def __init__(self, session, path, kind):
        self._path = path
        self._read = kind.read
        self.changes = []
        self.pods = {}
        """The last version of each pod that there ever was, by uid."""
        self.version = 0
        self._session = session

    async def start(self):
        self._take_list(await self._get(self._path))

    async def run(self):
        while True:
            with suppress(aiohttp.ClientError, TimeoutError):  # The server is restarting.
                if not await self._watch():
                    exactly = {"resourceVersion": self.version + 1, "resourceVersionMatch": "Exact"}
                    self._take_list(await self._get(self._path, exactly))
                    continue
            await asyncio.sleep(0.1)

    async def is_up_to_date(self):
        listed = map(self._read, (await self._get(self._path))["items"])
        known = {pod.uid: pod.version for pod in self.pods.values() if not pod.gone}
        return known == {pod.uid: pod.version for pod in listed}

    async def unfinished_jobs(self):
        jobs = (await self._get("/apis/batch/v1/jobs"))["items"]
        return [job["metadata"]["name"] for job in jobs if "completionTime" not in job["status"]]

    async def history(self):
        nodes = (await self._get("/api/v1/nodes"))["items"]
        configs = await self._get("/api/v1/namespaces/default/configmaps/yunikorn-configs")
        events = await self._get("/api/v1/events", {"fieldSelector": "reason=Preempted"})
        (partition,) = yaml.safe_load(configs["data"]["queues.yaml"])["partitions"]
        return History(
            list(self.changes),
            {node["metadata"]["name"]: amounts(node["status"]["allocatable"]) for node in nodes},
            dict(_limits(partition, "max")),
            dict(_limits(partition, "guaranteed")),
            await self.unfinished_jobs(),
            {event["involvedObject"]["uid"]: event["message"] for event in events["items"]},
        )

    async def _watch(self):
        """Follow one watch. Return False if the server cannot go back as far as is needed."""
        params = {"watch": "true", "resourceVersion": self.version, "allowWatchBookmarks": "true"}
        async with self._session.get(self._path, params=params) as reply, _dropping(reply):
            async for line in reply.content:
                if not line.endswith(b"\n"):
                    break
                event = json.loads(line)
                if event["type"] == "ERROR":
                    return event["object"]["code"] != 410
                if event["type"] != "BOOKMARK":
                    self._note(
                        replace(self._read(event["object"]), gone=event["type"] == "DELETED")
                    )
                self.version = int(event["object"]["metadata"]["resourceVersion"])
        return True

    def _take_list(self, reply):
        self.version = int(reply["metadata"]["resourceVersion"])
        listed = {pod.uid: pod for pod in map(self._read, reply["items"])}
        for pod in list(self.pods.values()):
            if not pod.gone and pod.uid not in listed:
                seen = {"seen_at": time.monotonic(), "ended_at": pod.ended_at or time.time()}
                self._note(replace(pod, gone=True, version=self.version, **seen))
        for pod in listed.values():
            if pod.uid not in self.pods or self.pods[pod.uid].version != pod.version:
                self._note(pod)

    def _note(self, pod):
        self.changes.append(pod)
        self.pods[pod.uid] = pod

    async def _get(self, path, params=None):
        async with self._session.get(path, params=params) as reply:
            return await reply.json()


def _limits(parent, kind, prefix=""):
    for queue in parent.get("queues", ()):
        if limit := queue.get("resources", {}).get(kind):
            yield prefix + queue["name"], amounts(limit)
        yield from _limits(queue, kind, f"{prefix}{queue['name']}.")


@asynccontextmanager
async def _dropping(reply):
    """Close a stream's socket with the block. TLS's farewell would keep it open for a while."""
    try:
        yield
    finally:
        if reply.connection and reply.connection.transport:
            reply.connection.transport.abort()


@asynccontextmanager
async def open_recorder(control_plane, path=PODS, kind=Pod):
    """Give a `Recorder` that holds the present. Its `run()` adds the future."""
    tls = ssl.create_default_context(cafile=control_plane.ca_file)
    async with aiohttp.ClientSession(
        control_plane.server,
        connector=aiohttp.TCPConnector(ssl=tls),
        headers={"Authorization": f"Bearer {control_plane.token}"},
        raise_for_status=True,
    ) as session:
        recorder = Recorder(session, path, kind)
        await recorder.start()
        yield recorder
