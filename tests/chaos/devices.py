"""Judges what was done with devices, at every revision. This shares no code with Corral."""

import time
from collections import Counter
from dataclasses import dataclass

CLAIMS = "/apis/resource.k8s.io/v1/resourceclaims"


@dataclass(frozen=True)
class Claim:
    """One version of a ResourceClaim."""

    name: str
    uid: str = ""
    version: int = 0
    seen_at: float = 0.0
    ended_at: float = 0.0
    devices: tuple = ()
    """Each is its pool, its name, and how much of it is taken, or None for all."""
    consumers: tuple = ()
    gone: bool = False

    @classmethod
    def read(cls, manifest):
        metadata, status = manifest["metadata"], manifest.get("status", {})
        results = status.get("allocation", {}).get("devices", {}).get("results", ())
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            version=int(metadata["resourceVersion"]),
            seen_at=time.monotonic(),
            devices=tuple(
                (it["pool"], it["device"], _share(it))
                for it in results
                if not it.get("adminAccess")
            ),
            consumers=tuple(it["uid"] for it in status.get("reservedFor", ())),
        )


def _share(result):
    """A shareable device has one capacity here, which is a plain number."""
    return sum(map(int, result["consumedCapacity"].values())) if "shareID" in result else None


def overcommitted_devices(claim_changes, capacity):
    """`capacity` is that of every shareable device."""
    claims = {}
    for claim in claim_changes:
        claims[claim.uid] = claim
        used, users = Counter(), {}
        for each in claims.values():
            for pool, name, share in () if each.gone else each.devices:
                used[pool, name] += capacity if share is None else share
                users.setdefault((pool, name), []).append(each.name)
        for device, amount in used.items():
            if amount > capacity:
                detail = f"is with {' and '.join(users[device])}, at revision {claim.version}"
                yield "device overcommitted", "/".join(device), detail
        if claim.gone:
            del claims[claim.uid]


def bindings_without_devices(pod_changes, claim_changes):
    """As it is bound, a pod has reserved as many devices as it wants, in its node's own pool."""
    claims, bound = {}, set()
    for change in sorted([*pod_changes, *claim_changes], key=lambda it: it.version):
        if isinstance(change, Claim):
            claims[change.uid] = change
        elif change.node and change.uid not in bound:
            bound.add(change.uid)
            own = (it for it in claims.values() if change.uid in it.consumers and not it.gone)
            pools = [pool for claim in own for pool, _, _ in claim.devices]
            if pools != [change.node] * change.devices:
                detail = f"is bound to {change.node} with devices of {pools}"
                yield "devices missing", change.name, f"{detail}, at revision {change.version}"


def overcommitted_cards(pod_changes, memory):
    """`memory` is that of every card that HAMi shares."""
    holders = {}
    for pod in pod_changes:
        holders.pop(pod.uid, None)
        if pod.holds_room and pod.cards:
            holders[pod.uid] = pod
            used = Counter()
            for each in holders.values():
                for card in filter(None, each.cards.replace(";", "").split(":")):
                    name, _, amount, _ = card.split(",")
                    used[f"{each.node}/{name}"] += int(amount)
            for card, amount in used.items():
                if amount > memory:
                    detail = f"holds {amount} MiB with {pod.name}, at revision {pod.version}"
                    yield "card overcommitted", card, detail
