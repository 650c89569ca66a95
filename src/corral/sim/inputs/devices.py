"""Device classes, slices, claims and their templates, and the cards that HAMi lists on nodes."""

from collections.abc import Iterable
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from corral.config.problems import quote
from corral.kube import decode
from corral.kube.decode import devices
from corral.kube.decode.wire import Parser, Wire
from corral.model.devices import ClaimSpec, DeviceClaim, DeviceObject, PodClaim
from corral.model.pods import Pod
from corral.model.values import FrozenMap
from corral.sim.inputs.manifests import Manifest
from corral.sim.inputs.problems import Notes

GROUP = "resource.k8s.io"
KINDS = (
    "DeviceClass",
    "ResourceSlice",
    "ResourceClaim",
    "ResourceClaimTemplate",
    "DeviceTaintRule",
)
OLD_VERSIONS = (f"{GROUP}/v1alpha2", f"{GROUP}/v1alpha3", f"{GROUP}/v1beta1")
"""Their devices and requests have another layout."""

_FIELDS = (
    *("devices", "requests", "constraints", "matchAttribute", "distinctAttribute", "exactly"),
    *("firstAvailable", "deviceClassName", "selectors", "count", "allocationMode", "adminAccess"),
    *("tolerations", "capacity", "attributes", "extendedResourceName", "nodeName", "nodeSelector"),
    *("allNodes", "allowMultipleAllocations", "consumesCounters", "sharedCounters", "taints"),
    *("bindingConditions", "bindingFailureConditions", "bindsToNode", "resourceSliceCount"),
)
_NESTED = ("spec", "devices", "requests", "constraints", "exactly", "firstAvailable", "pool")


class _TemplateSpec(Wire):
    spec: Raw


class _Template(Wire):
    spec: _TemplateSpec


class Entry(Wire):
    """One of a pod's `spec.resourceClaims`."""

    name: str = ""
    resource_claim_template_name: str | None = None


_parse_object = Parser(devices.WireDeviceObject)
_parse_template = Parser(_Template)
_parse_node = Parser(decode.WireNode)


class DeviceReader:
    def __init__(self, objects: list[DeviceObject], notes: Notes) -> None:
        self._objects, self._notes = objects, notes
        self._templates: dict[str, ClaimSpec] = {}
        self._claims: dict[str, DeviceClaim] = {}

    def add(self, source: Manifest) -> None:
        _check_spelling(source, source.body.get("spec"), "spec.")
        if source.kind == "ResourceClaimTemplate":
            spec, _, flaw = devices.read_claim_spec(bytes(source.read(_parse_template).spec.spec))
            if not self._is_flawed(source, flaw):
                self._templates[f"{source.namespace}/{source.name}"] = spec
            return
        read = devices.DEVICE_KINDS[source.kind].decode
        if item := source.read(lambda data: read(_parse_object(data))):
            self._is_flawed(source, getattr(item, "flaw", ""))
            self._objects.append(item)
            if isinstance(item, DeviceClaim):
                self._claims[item.key] = item

    def add_cards(self, node: Manifest) -> None:
        """As in a cluster, a malformed annotation costs only its own node's GPUs."""
        if node.metadata.annotations and (cards := decode.decode_cards(node.read(_parse_node))):
            self._objects.append(cards)
            if cards.flaw:
                self._notes.add(f"{node.place}: {node.title}: its GPUs are not used: {cards.flaw}")

    def resolve(
        self, pod: Pod, entries: Iterable[Entry], copies: int
    ) -> tuple[Pod, FrozenMap[str, ClaimSpec]]:
        """Return a pod and its templates. A claim that the input lacks is made again."""
        named = {each.name: each.resource_claim_template_name for each in entries}
        templates: dict[str, ClaimSpec] = {}
        wanted: list[PodClaim] = []
        for entry in pod.device_claims:
            claim = self._claims.get(f"{pod.namespace}/{entry.claim}")
            spec = self._templates.get(f"{pod.namespace}/{named.get(entry.name)}")
            if entry.is_generated and (spec := claim.spec if claim else spec) is not None:
                templates[entry.name] = spec
            wanted.append(entry if claim or spec is None else replace(entry, claim=None))
            if pod.ended:
                continue
            if claim is None and spec is None:
                kind = "ResourceClaimTemplate" if entry.is_generated else "ResourceClaim"
                name = quote(named.get(entry.name) or entry.claim or "")
                self._notes.count(f"the input has no {kind} named {name}", "pod", copies)
            elif pod.node and not (claim and claim.allocation):
                note = "bound pods have only the devices that their claims' status gives"
                self._notes.count(note, "pod", copies)
        return replace(pod, device_claims=tuple(wanted)), FrozenMap(templates)

    def _is_flawed(self, source: Manifest, flaw: str) -> bool:
        if flaw and not source.metadata.uid:  # No API server has seen it, so it can be put right.
            raise source.error(flaw)
        if flaw:
            self._notes.add(f"{source.place}: {source.title} cannot be used: {flaw}")
        return bool(flaw)


def _check_spelling(source: Manifest, fields: Any, path: str) -> None:
    for each in fields if isinstance(fields, list) else [fields]:
        source.refuse_near_misses(each, _FIELDS, path)
        for key in _NESTED if isinstance(each, dict) else ():
            if key in each:
                _check_spelling(source, each[key], f"{path}{key}.")
