"""Why nodes refuse a pod, in kube-scheduler's words, which YuniKorn's clients search for."""

from collections.abc import Callable, Iterator
from typing import Any

from corral.engine.allocators.volumes.catalog import claim_key
from corral.engine.rules import devices, pod_affinity, spread, taints
from corral.engine.rules.base import Filter
from corral.engine.rules.fit import Fit
from corral.engine.rules.node_affinity import NodeAffinity
from corral.engine.rules.node_features import NodeFeatures
from corral.engine.rules.ports import HostPorts
from corral.engine.rules.resources import ResourceFit
from corral.engine.rules.static import static_filters
from corral.engine.rules.volume_affinity import VolumeAffinity
from corral.engine.rules.volume_binding import VolumeBinding
from corral.engine.rules.volume_disks import DiskConflicts
from corral.engine.rules.volume_drivers import RequiredDrivers
from corral.engine.rules.volume_exclusive import ExclusiveClaims
from corral.engine.rules.volume_limits import AttachLimits
from corral.engine.rules.volume_zone import VolumeZone
from corral.model.quantity import is_device

_CLAIMS = "cannot allocate all claims"
_SPREAD = "node(s) didn't match pod topology spread constraints"


def _lacking(resource: str) -> str:
    if is_device(resource):
        return _CLAIMS
    return "Too many pods" if resource == "pods" else f"Insufficient {resource}"


# In kube-scheduler's order. A function takes the filter's cause.
_WORDS: dict[type[Filter], str | Callable[[Any], str]] = {
    taints.Cordon: "node(s) were unschedulable",
    taints.Taints: "node(s) had untolerated taint(s)",
    NodeAffinity: "node(s) didn't match Pod's node affinity/selector",
    HostPorts: "node(s) didn't have free ports for the requested pod ports",
    ResourceFit: _lacking,
    DiskConflicts: "node(s) had no available disk",
    ExclusiveClaims: "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod "
    "access mode already in-use by another pod",
    RequiredDrivers: lambda cause: f"{cause.split()[-1]} CSI driver is not installed on the node",
    AttachLimits: "node(s) exceed max volume count",
    VolumeAffinity: "node(s) didn't match PersistentVolume's node affinity",
    VolumeBinding: lambda cause: (
        "node(s) did not have enough free storage"
        if "storage capacity" in cause
        else "node(s) didn't find available persistent volumes to bind"
    ),
    VolumeZone: "node(s) had no available volume zone",
    spread.SpreadKeys: f"{_SPREAD} (missing required label)",
    spread.SpreadSkew: _SPREAD,
    pod_affinity.PodAffinity: "node(s) didn't match pod affinity rules",
    pod_affinity.PodAntiAffinity: lambda cause: (
        "node(s) didn't match pod anti-affinity rules"
        if cause[1]
        else "node(s) didn't satisfy existing pods anti-affinity rules"
    ),
    devices.DeviceMatch: _CLAIMS,
    devices.FreeDevices: _CLAIMS,
    NodeFeatures: "node declared features check failed - unsatisfied requirements: {}".format,
}


def kube_refusals(fit: Fit) -> list[str]:
    """Each node speaks through the first filter that refuses it. Corral's own filters are mute."""
    nodes = fit.cluster.nodes
    applying = (*static_filters(nodes, fit.pod.constraints.node_rules), fit.room, *fit.others)
    filters = {type(each): each for each in applying}
    if isinstance(volumes := filters.get(VolumeBinding), VolumeBinding) and volumes.obstacle():
        return [next(_unusable_claims(volumes), "pod has unbound immediate PersistentVolumeClaims")]
    left, found = nodes.present.copy(), {}
    for kind, words in _WORDS.items():
        if each := filters.get(kind):
            for cause, rejected in each.rejections():
                if (rejected & left).any():
                    found[words if isinstance(words, str) else words(cause)] = True
            each.narrow(left)
    return list(found)


def _unusable_claims(volumes: VolumeBinding) -> Iterator[str]:
    pod, catalog = volumes.pod, volumes.catalog
    for wanted in pod.constraints.claims:
        claim = catalog.claims.get(key := claim_key(pod, wanted))
        title = f'persistentvolumeclaim "{wanted.name}"'
        if claim is None and wanted.owner:
            yield f"waiting for ephemeral volume controller to create the {title}"
        elif claim is None:
            yield f"{title} not found"
        elif claim.lost:
            yield f'{title} bound to non-existent persistentvolume "{claim.volume}"'
        elif claim.deleting:
            yield f"{title} is being deleted"
        elif wanted.owner not in (None, claim.controller):
            yield f"PVC {key} was not created for pod {pod} (pod is not owner)"
        elif claim.bound and claim.volume not in catalog.volumes:
            yield "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
