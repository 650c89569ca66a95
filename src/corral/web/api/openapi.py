"""The OpenAPI document, generated from the structs that the routes read and send."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, get_type_hints

import msgspec

from corral import __version__
from corral.engine.views import Record
from corral.web.api.replies.common import Failure
from corral.web.context import Context

_DESCRIPTION = (
    "A read-only view of the scheduler. Times are Unix seconds. `cpu` and devices are in "
    "thousandths, and other resources in their own units. A list is paged: "
    "pass its `next` as `cursor`."
)


class Endpoint(NamedTuple):
    """The view's annotations give the route's types, and its docstring the summary."""

    path: str
    view: Callable[[Context, Any], Awaitable[msgspec.Struct]]

    @property
    def types(self) -> tuple[type[Record], type[Record]]:
        _, parameters, reply = get_type_hints(self.view).values()
        return parameters, reply


def document(endpoints: list[Endpoint]) -> dict[str, Any]:
    replies = [endpoint.types[1] for endpoint in endpoints]
    (failure, *schemas), components = msgspec.json.schema_components(
        [Failure, *replies], ref_template="#/components/schemas/{name}"
    )
    paths = {
        endpoint.path: {
            "get": {
                "operationId": endpoint.view.__name__,
                "summary": inspect.getdoc(endpoint.view),
                "parameters": _parameters(endpoint),
                "responses": {
                    "200": _response("Success", schema),
                    "400": _response("A bad parameter", failure),
                    "404": _response("An unknown name", failure),
                    "default": _response("Another error", failure),
                },
            }
        }
        for endpoint, schema in zip(endpoints, schemas, strict=True)
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Corral", "version": __version__, "description": _DESCRIPTION},
        "paths": paths,
        "components": {"schemas": components},
    }


def _parameters(endpoint: Endpoint) -> list[dict[str, Any]]:
    kind = endpoint.types[0]
    properties = msgspec.json.schema(kind)["$defs"][kind.__name__]["properties"]
    parameters = []
    for name, schema in properties.items():
        in_path = f"{{{name}}}" in endpoint.path
        schema = schema.get("anyOf", [schema])[0]  # A query cannot say null.
        described = {"description": schema.pop("description")} if "description" in schema else {}
        place = {"in": "path" if in_path else "query", "required": in_path}
        parameters.append({"name": name, **place, **described, "schema": schema})
    return parameters


def _response(description: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
