"""Kubernetes JSON in, model values out. Nothing here touches the network.

Each kind has a `Wire` struct with just the fields that Corral reads. An informer fills it in
straight from a list or a watch, and `parse` does so from a manifest:

    node = decode_node(parse(WireNode, data))
    pod = PodDecoder(frozenset({"yunikorn"}), apply_defaults=True).decode(data)
"""

from corral.kube.decode.cluster import (
    WireBudget,
    WireNode,
    WireObject,
    decode_budget,
    decode_cards,
    decode_namespace,
    decode_node,
    decode_priority_class,
)
from corral.kube.decode.pods import PodDecoder, WirePod
from corral.kube.decode.wire import DecodeError, parse

__all__ = [
    "DecodeError",
    "PodDecoder",
    "WireBudget",
    "WireNode",
    "WireObject",
    "WirePod",
    "decode_budget",
    "decode_cards",
    "decode_namespace",
    "decode_node",
    "decode_priority_class",
    "parse",
]
