"""Lists what the imported Corral offers, one line for each thing that a user can rely on."""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import aiohttp
import msgspec
from prometheus_client.parser import text_string_to_metric_families

import corral
from corral.config.properties import READERS
from corral.config.settings import SETTINGS
from corral.sim.results import Result
from corral.sim.what_if import Changes
from corral.web import rest
from tests.promises import scene
from tests.support.manifests import pod

_SAMPLES = {"partition": "default", "queue": "root.batch", "id": "spark", "state": "active"}
_NAMES = {"node": "n1", "user": "mira", "group": "data"}
_UNSTRUCTURED = ("stream", "stack", "fullstatedump", "metrics", "healthz", "readyz", "/")


def commands():
    def help_of(*command):
        argv = [sys.executable, "-m", "corral", *command, "--help"]
        return subprocess.run(argv, capture_output=True, text=True, check=True, timeout=60).stdout

    for command in re.findall(r"(?m)^\W ([a-z]+)  ", help_of()):
        yield f"command {command}"
        # A flag's own row starts with it. Its description may name others.
        for row in re.findall(r"(?m)^\W {1,4}\*? *((?:[-A-Z]+ )?--[a-z].*?)  ", help_of(command)):
            yield from (f"flag {command} {flag}" for flag in re.findall(r"--[-a-z]+", row))


def python_names():
    for name in corral.__all__:
        yield f"python {name}"
        if inspect.isclass(kind := getattr(corral, name)):
            yield from (f"python {name}({it}=)" for it in inspect.signature(kind).parameters)
            yield from (f"python {name}.{it}" for it in dir(kind) if not it.startswith("_"))


def settings():
    yield from (f"setting {key}" for key in SETTINGS)
    yield from (f"property {key}" for key in READERS)


def chart_values():
    def below(schema, prefix):
        for key, rule in schema.get("properties", {}).items():
            yield f"value {prefix}{key}"
            yield from below(rule, f"{prefix}{key}.")
            yield from below(rule.get("items", {}), f"{prefix}{key}[].")

    chart = Path(corral.__file__).parents[2] / "deploy" / "chart"
    return below(json.loads((chart / "values.schema.json").read_text()), "")


def simulator_fields():
    for name, kind in (("simulate", Result), ("simulate --compare changes", Changes)):
        schema = msgspec.json.schema(kind)
        yield from (f"field {name} {it}" for it in _declared(schema, schema["$defs"]))


OFFLINE = (commands, python_names, settings, chart_values, simulator_fields)


async def add_onlookers(cluster):
    """Pods that give the replies their optional parts."""
    await cluster.create(pod("foreign", cpu="100m", scheduler="other", nodeName="n1"))
    await cluster.phase(await cluster.create(scene.work("no", "no", 1, "mallory")), "Failed")
    await cluster.node_of(await cluster.create(scene.work("done", "done", "100m")))
    await cluster.finish("done")


async def served(address):
    """What a scheduler that has the scene answers. `corral queues --json` prints /api/v1's."""
    found = set()
    async with aiohttp.ClientSession(f"http://{address}") as http:
        for method, path in _routes():
            async with http.request(method, path, data=scene.QUEUES * (method == "POST")) as reply:
                if reply.status == 200:
                    found.add(f"route {method} {path}")
                    if not path.endswith(_UNSTRUCTURED):
                        found |= {f"field {path} {it}" for it in _present(await _json(http, reply))}
        # Which node has which pod is the scheduler's choice, so the fields are those of both.
        nodes = "/ws/v1/partition/default/node"
        async with http.get(f"{nodes}/n2") as reply:
            found |= {f"field {nodes}/n1 {it}" for it in _present(await reply.json())}
        async with http.get("/api/v1/openapi.json") as reply:
            found |= set(_documented(await reply.json()))
        for path in ("/metrics", "/ws/v1/metrics"):
            async with http.get(path) as reply:
                for family in text_string_to_metric_families(await reply.text()):
                    title = f"metric {path} {family.name}"
                    found.add(f"{title} {family.type}")
                    found |= {f"{title} {{{it}}}" for each in family.samples for it in each.labels}
    return found


async def _json(http, reply):
    if reply.content_type == "application/json":
        return await reply.json()
    async with http.get(reply.url.path, headers={"Accept": "application/json"}) as again:
        return await again.json()


def _routes():
    yield from (("GET", it) for it in ("/", "/healthz", "/readyz", "/metrics"))
    for route in rest.routes:
        choices = re.search(r"\{\w+:(\w+(?:\|\w+)+)\}", route.path)
        for choice in choices[1].split("|") if choices else [""]:
            path = route.path.replace(choices[0], choice) if choices else route.path
            path = re.sub(r"(\w+)/\{name:.*?\}", lambda it: f"{it[1]}/{_NAMES[it[1]]}", path)
            yield route.method, re.sub(r"\{(\w+):.*?\}", lambda it: _SAMPLES[it[1]], path)


def _documented(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield f"route {method.upper()} {path}"
            yield from (f"parameter {path} {it['name']}" for it in operation["parameters"])
            schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
            fields = _declared(schema, document["components"]["schemas"])
            yield from (f"field {path} {it}" for it in fields)


def _declared(schema, definitions, path="", within=()):
    """Yield each field of a JSON schema with its type, and each word that it can hold."""
    if "$ref" in schema:
        if (name := schema["$ref"].rpartition("/")[2]) not in within:
            yield from _declared(definitions[name], definitions, path, (*within, name))
        return
    if path and schema.get("type", "null") != "null":
        yield f"{path} {schema['type']}"
    yield from (f"{path} ={word}" for word in schema.get("enum", ()))
    parts = [(f"{path}.{key}", it) for key, it in schema.get("properties", {}).items()]
    parts += [(path, it) for it in schema.get("anyOf", ())]
    parts += [(f"{path}[]", schema.get("items")), (f"{path}.*", schema.get("additionalProperties"))]
    for place, part in parts:
        if isinstance(part, dict):
            yield from _declared(part, definitions, place, within)


def _present(value, path=""):
    """Yield each field of a JSON value with its type."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _present(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _present(item, f"{path}[]")
    elif value is not None:
        yield f"{path} {({str: 'string', bool: 'boolean'}).get(type(value), 'number')}"
