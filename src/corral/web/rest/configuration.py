"""The configuration in force, as JSON or YAML, and the validation of another."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import yaml
from aiohttp import web

from corral.config import document
from corral.config.values import Configuration
from corral.web.context import context_of
from corral.web.replies import RequestError, Streamed, send, send_json
from corral.web.rest.paths import Json, present
from corral.web.uploads import read_body
from corral.web.validator import validate

routes = web.RouteTableDef()

T = TypeVar("T")

VALIDATION_SECONDS = 60.0
"""With the wait for earlier validations, since one runs at a time."""

_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


@routes.get("/ws/v1/config")
async def config(request: web.Request) -> web.StreamResponse:
    """The configuration in force: YAML, or JSON if `Accept` is exactly `application/json`."""
    configuration = context_of(request).view.configuration
    if request.headers.get("Accept") == "application/json":
        return await send_json(request, render(configuration))
    pieces = _yaml(render(configuration), "", "")
    return await send(request, pieces, "application/x-yaml; charset=UTF-8")


@routes.post("/ws/v1/validate-conf")
async def validate_conf(request: web.Request) -> web.StreamResponse:
    """Whether a `queues.yaml` of up to 4 MiB is `allowed`, and if not the `reason`."""
    text = await read_body(request)
    try:
        async with asyncio.timeout(VALIDATION_SECONDS), context_of(request).validations:
            verdict = await validate(text)
    except OSError as error:
        cause = str(error) or f"no answer within {VALIDATION_SECONDS:g} s"
        raise RequestError(503, f"the configuration could not be validated: {cause}") from None
    return await send(request, [verdict])


class _Object(Streamed):
    """Its keys are the schema's, unlike those of a plain dict, which are the user's."""


def render(configuration: Configuration) -> Json:
    partitions = configuration.document.partitions
    extra = {key: text for key, text in configuration.keys.items() if not key.endswith(".yaml")}
    return _Object(
        Partitions=map(_partition, partitions),
        **present({"Checksum": configuration.checksum, "Extra": extra}),
        DeadlockDetectionEnabled=False,  # Corral has no locks to detect anything in.
        DeadlockTimeoutSeconds=60,
    )


def _each(show: Callable[[T], Json], specs: Sequence[T] | None) -> Iterator[Json] | None:
    return map(show, specs) if specs else None


def _object(always: Json, **optional: Any) -> _Object:
    return _Object(always | present(optional))


def _partition(spec: document.PartitionSpec) -> Json:
    switches = {
        "Enabled": spec.preemption.enabled,
        "QuotaPreemptionEnabled": spec.preemption.quotapreemptionenabled,
    }
    sorting = spec.nodesortpolicy
    always = {
        "Name": spec.name,
        "Queues": map(_queue, spec.queues or ()),
        "Preemption": _Object({key: on for key, on in switches.items() if on is not None}),
        "NodeSortPolicy": _object(
            {"Type": sorting.type}, ResourceWeights=dict(sorting.resourceweights)
        ),
        "UserGroupResolver": _object({}, type=spec.usergroupresolver.type),
    }
    rules, limits = _each(_rule, spec.placementrules), _each(_limit, spec.limits)
    return _object(always, PlacementRules=rules, Limits=limits)


def _queue(spec: document.QueueSpec) -> Json:
    template = spec.childtemplate or document.TemplateSpec()
    always = {
        "Name": spec.name,
        "Resources": _resources(spec.resources),
        "ChildTemplate": _object(
            {"Resources": _resources(template.resources)},
            MaxApplications=template.maxapplications,
            Properties=dict(template.properties),
        ),
    }
    return _object(
        always,
        Parent=spec.parent,
        MaxApplications=spec.maxapplications,
        Properties=dict(spec.properties),
        AdminACL=spec.adminacl,
        SubmitACL=spec.submitacl,
        Limits=_each(_limit, spec.limits),
        Queues=_each(_queue, spec.queues),
    )


def _resources(spec: document.ResourcesSpec) -> Json:
    return _object({}, Guaranteed=dict(spec.guaranteed), Max=dict(spec.max))


def _limit(spec: document.LimitSpec) -> Json:
    return _object(
        {"Limit": spec.limit},
        Users=list(spec.users),
        Groups=list(spec.groups),
        MaxResources=dict(spec.maxresources),
        MaxApplications=spec.maxapplications,
    )


def _rule(spec: document.RuleSpec) -> Json:
    who = spec.filter
    listed = _object({"Type": who.type}, Users=list(who.users), Groups=list(who.groups))
    return _object(
        {"Name": spec.name, "Filter": listed},
        Create=spec.create,
        Parent=spec.parent and _rule(spec.parent),
        Value=spec.value,
    )


def _yaml(shown: Json, first_margin: str, margin: str) -> Iterator[bytes]:
    """Yield an object's own members, then each item of its lists."""
    lists = {key: value for key, value in shown.items() if isinstance(value, Iterator)}
    own = _for_yaml(_Object({key: shown[key] for key in shown if key not in lists}))
    text: str = yaml.dump(own, Dumper=_Dumper, sort_keys=False)
    yield (first_margin + text[:-1].replace("\n", "\n" + margin) + "\n").encode()
    for key, items in lists.items():
        yield f"{margin}{key.lower()}:\n".encode()
        for item in items:
            yield from _yaml(item, margin + "  - ", margin + "    ")


def _for_yaml(shown: _Object) -> Json:
    members = {
        key.lower(): _for_yaml(value) if isinstance(value, _Object) else value
        for key, value in shown.items()
    }
    return {key: value for key, value in members.items() if value not in ({}, {"type": ""})}
