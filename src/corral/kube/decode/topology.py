"""The annotations by which Kueue's and KAI's users ask for pods to be close together."""

from itertools import pairwise
from operator import attrgetter

import msgspec
from msgspec import field
from msgspec.structs import replace

from corral.kube.decode import bounds
from corral.kube.decode.wire import DecodeError, Parser, Wire, quote
from corral.model.gangs import MAX_MEMBERS
from corral.model.selectors import parse_int64
from corral.model.topology import Locality, Slice

KUEUE, KAI = "kueue.x-k8s.io/podset-", "kai.scheduler/"
REQUIRED = KUEUE + "required-topology"
PREFERRED = KUEUE + "preferred-topology"
UNCONSTRAINED = KUEUE + "unconstrained-topology"
SLICE_LEVEL = KUEUE + "slice-required-topology"
SLICE_SIZE = KUEUE + "slice-size"
SLICES = KUEUE + "slice-required-topology-constraints"
GROUP = KUEUE + "group-name"
KAI_REQUIRED = KAI + "topology-required-placement"
KAI_PREFERRED = KAI + "topology-preferred-placement"
SEGMENT_REQUIRED = KAI + "segment-topology-required-placement"
SEGMENT_PREFERRED = KAI + "segment-topology-preferred-placement"
SEGMENT_SIZE = KAI + "segment-size"

_MAX_LAYERS = 3
_LONGEST_LEVEL = 317  # That of a label's key.


class TopologyAnnotations(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    required: str | None = field(default=None, name=REQUIRED)
    preferred: str | None = field(default=None, name=PREFERRED)
    unconstrained: str | None = field(default=None, name=UNCONSTRAINED)
    slice_level: str | None = field(default=None, name=SLICE_LEVEL)
    slice_size: str | None = field(default=None, name=SLICE_SIZE)
    slices: str | None = field(default=None, name=SLICES)
    pod_set_group: str | None = field(default=None, name=GROUP)
    kai_required: str | None = field(default=None, name=KAI_REQUIRED)
    kai_preferred: str | None = field(default=None, name=KAI_PREFERRED)
    segment_required: str | None = field(default=None, name=SEGMENT_REQUIRED)
    segment_preferred: str | None = field(default=None, name=SEGMENT_PREFERRED)
    segment_size: str | None = field(default=None, name=SEGMENT_SIZE)


class _Layer(Wire):
    topology: str
    size: int


KEYS = TopologyAnnotations.__struct_encode_fields__
_values = attrgetter(*TopologyAnnotations.__struct_fields__)
_UNSET = _values(TopologyAnnotations())
_parse_layers = Parser(list[_Layer])


def given_in(annotations: TopologyAnnotations) -> dict[str, str]:
    if (values := _values(annotations)) == _UNSET:
        return {}
    return {key: text for key, text in zip(KEYS, values, strict=True) if text is not None}


def read_locality(given: dict[str, str], template: str) -> Locality | None:
    """Read a pod's annotations, or a template's. `template` tells that from its gang's others."""
    given = {key: given[key].strip() for key in KEYS if key in given}
    if not given:
        return None
    try:
        own = _of_template(given, template)
        whole = _ask(given, KAI_REQUIRED, KAI_PREFERRED)
    except DecodeError as error:
        return Locality(scope=template, source=_source(*given), flaw=f"annotation {error}")
    return own.within(whole) if own else whole


def ignored(given: dict[str, str]) -> list[str]:
    """Name what a pod's annotations ask for, and Corral does not do."""
    if SEGMENT_PREFERRED in given:
        return [f"annotation {SEGMENT_PREFERRED}: a segment's level can only be required"]
    return []


def _of_template(given: dict[str, str], template: str) -> Locality | None:
    asked = _ask(given, REQUIRED, PREFERRED)
    slices, keys = _slices(given)
    fills_gaps = given.get(UNCONSTRAINED, "false").lower()
    if fills_gaps not in ("true", "false"):
        raise DecodeError(f"{UNCONSTRAINED} must be true or false, not {quote(fills_gaps)}")
    if fills_gaps == "true" and asked:
        raise DecodeError(f"{UNCONSTRAINED} contradicts {asked.source}")
    if group := given.get(GROUP):
        if not asked:
            raise DecodeError(f"{GROUP} needs {REQUIRED} or {PREFERRED}")
        if slices:
            raise DecodeError(f"{GROUP} cannot be combined with {keys[0]}")
        template = f"group {group}"
    if not (asked or slices or fills_gaps == "true"):
        return None
    keys = [*(key for key in (REQUIRED, PREFERRED) if key in given), *keys]
    source = _source(*keys or [UNCONSTRAINED])
    return replace(asked or Locality(), slices=slices, scope=template, source=source)


def _ask(given: dict[str, str], required: str, preferred: str) -> Locality | None:
    levels = {key: _level(given[key], key) for key in (required, preferred) if key in given}
    if not levels:
        return None
    return Locality(
        required=levels.get(required, ""),
        preferred=levels.get(preferred, ""),
        source=_source(*levels),
    )


def _slices(given: dict[str, str]) -> tuple[tuple[Slice, ...], list[str]]:
    """Return the slices, and the annotations that ask for them."""
    forms = [key for key in (SLICES, SLICE_LEVEL, SEGMENT_REQUIRED) if key in given]
    if len(forms) > 1:
        raise DecodeError(f"{forms[0]} cannot be combined with {forms[1]}")
    for level, size in ((SLICE_LEVEL, SLICE_SIZE), (SEGMENT_REQUIRED, SEGMENT_SIZE)):
        if level in given and size not in given:
            raise DecodeError(f"{level} needs {size}")
    if SLICE_SIZE in given and SLICE_LEVEL not in given:
        raise DecodeError(f"{SLICE_SIZE} needs {SLICE_LEVEL}")
    if not forms:
        return (), []
    if (key := forms[0]) == SLICES:
        return _layers(given[key]), forms
    size_key = SLICE_SIZE if key == SLICE_LEVEL else SEGMENT_SIZE
    return (Slice(_level(given[key], key), _size(given[size_key], size_key)),), [key, size_key]


def _layers(text: str) -> tuple[Slice, ...]:
    layers = _parse_layers(bounds.annotation_bytes(text, SLICES), SLICES)
    if not 1 <= len(layers) <= _MAX_LAYERS:
        raise DecodeError(f"{SLICES} must list 1 to {_MAX_LAYERS} layers, not {len(layers)}")
    slices = tuple(
        Slice(
            _level(each.topology.strip(), f"{SLICES}[{index}].topology"),
            _size(str(each.size), f"{SLICES}[{index}].size"),
        )
        for index, each in enumerate(layers)
    )
    for outer, inner in pairwise(slices):
        if outer.size % inner.size:
            raise DecodeError(f"{SLICES}: {inner.size} does not divide {outer.size}, before it")
    return slices


def _level(text: str, place: str) -> str:
    if not text or len(text) > _LONGEST_LEVEL:
        raise DecodeError(f"{place} must name a level, not {quote(text)}")
    return text


def _size(text: str, place: str) -> int:
    if (size := parse_int64(text)) is None or not 1 <= size <= MAX_MEMBERS:
        cause = f"must be a whole number from 1 to {MAX_MEMBERS}, not {quote(text)}"
        raise DecodeError(f"{place} {cause}")
    return size


def _source(*keys: str) -> str:
    return f"annotation {' with '.join(keys)}"
