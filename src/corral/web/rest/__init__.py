"""YuniKorn's REST API. Each module has the routes and the rendering of one kind of object."""

from corral.web.rest import (
    applications,
    cluster,
    configuration,
    debug,
    events,
    metrics,
    nodes,
    queues,
    usage,
)

routes = [
    route
    for module in (
        *(applications, cluster, configuration, debug, events),
        *(metrics, nodes, queues, usage),
    )
    for route in module.routes
]
