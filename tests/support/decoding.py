"""Decoding a manifest, as a test has it, into the engine's values."""

import json

from corral.kube.decode import PodDecoder

OURS = frozenset({"yunikorn", "corral"})


def decode_pod(manifest, *, apply_defaults=False):
    return PodDecoder(OURS, apply_defaults=apply_defaults).decode(json.dumps(manifest).encode())
