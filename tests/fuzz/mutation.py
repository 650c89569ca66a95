"""Puts awkward values into manifests.

The API server holds a built-in field to its type, so there a value keeps that. It does not look
inside an annotation, and a custom resource can have any schema, so there anything goes.
"""

import json

INT32 = [0, 1, -1, 2, 100, 101, 300, 50_001, 65_536, 2**31 - 1, -(2**31)]
INT64 = [*INT32, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)]
NUMBERS = [*INT64, 2**63, 2**64, 10**400, 0.5, -0.0, 1e-9, 1e308]
QUANTITIES = [
    "1n",
    "0.1m",
    "8Ei",
    "9E",
    "1e18",
    "1e400",
    "1e-400",
    "1e2147483647",
    "+1",
    ".5",
    "1.",
]
WORDS = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Never", "Succeeded", "true", "root"]
TEXTS = [
    *("", " ", ".", "a.b", "root..x", "root.@recovery@", "*", "n0", "team", "pods", "cpu"),
    *("\0", "\n", "%s{0}", "é\u202e💥", "İß", "٣", "²", "1_0", "nan", "inf", "null", "[]", "{}"),
    *("x" * 63, "x" * 254, "x." * 300, "9" * 5000, "[" * 3000, '{"user": "\\ud800"}', "1e999h"),
    *("0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "0001-01-01T00:00:00+23:59", "2562047h48m"),
    *QUANTITIES,
    *WORDS,
    *map(str, NUMBERS),
]
_IDENTITY = {"apiVersion", "kind", "name", "namespace", "uid"}


def mutate(manifest, dice):
    """Change one value, key or list in place."""
    is_custom = "." in manifest["apiVersion"].removesuffix("/v1").removesuffix(".k8s.io")
    is_custom &= not manifest["apiVersion"].startswith(("storage.", "resource."))
    if not (places := list(_places(manifest, (), is_custom))):
        return
    annotated = [each for each in places if each[3]]
    parent, key, is_free, _ = dice.choice(
        annotated if annotated and dice.random() < 0.4 else places
    )
    value, roll = parent[key], dice.random()
    if roll < 0.1:
        del parent[key]
    elif roll < 0.2 and isinstance(parent, dict):
        parent[dice.choice([key.upper(), *TEXTS])] = parent.pop(key)
    elif roll < 0.4 and is_free:
        parent[key] = dice.choice([None, True, [], {}, [None], [[]], {"": None}, "text", *NUMBERS])
    elif isinstance(value, list):
        parent[key] = json.loads(json.dumps(value * dice.choice([0, 2, 70])))
    elif isinstance(value, dict):
        parent[key] = {}
    elif isinstance(value, bool):
        parent[key] = not value
    elif isinstance(value, str):
        words = value.split("=", 1) if " " in value and dice.random() < 0.7 else []
        parent[key] = f"{words[0]}={dice.choice(TEXTS)}" if words else dice.choice(TEXTS)
    else:
        parent[key] = dice.choice(NUMBERS if is_free else INT64 if "Second" in str(key) else INT32)


def _places(value, path, is_custom):
    """Yield each container and key, whether any type may stand there, and whether annotated."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        is_metadata = path[:1] == ("metadata",)
        if key in _IDENTITY and path in ((), ("metadata",)):
            continue
        is_annotated = path[:2] == ("metadata", "annotations")
        if key != "metadata" or path:
            is_free = len(path) > 2 if is_annotated else is_custom and not is_metadata
            yield value, key, is_free, is_annotated
        if isinstance(value[key], dict | list):
            yield from _places(value[key], (*path, key), is_custom)


def as_sent(manifest):
    """Return the line of a watch that carries it."""
    metadata = dict(manifest["metadata"])
    metadata["annotations"] = {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in metadata.get("annotations", {}).items()
    }
    return json.dumps({"type": "ADDED", "object": manifest | {"metadata": metadata}}).encode()
