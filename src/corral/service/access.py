"""Has Kubernetes decide who may use the HTTP server."""

import time

import structlog

from corral.kube.client import Client
from corral.kube.errors import KubeError
from corral.kube.reviews import Reviewer
from corral.service.lifecycle import Scope
from corral.web.replies import RequestError, StartingError

_COMPLAINT_SECONDS = 10

log = structlog.get_logger()


class Doorkeeper:
    """Refuses everybody until it is connected, and whenever a review fails."""

    def __init__(self) -> None:
        self._reviewer: Reviewer | None = None
        self._complain_at = 0.0

    async def connect(self, scope: Scope, client: Client) -> None:
        # Apart, so that strangers can use up neither the scheduler's rate nor its connections.
        self._reviewer = Reviewer(await scope.enter(client.apart(connections=8, qps=100)))

    async def judge(self, token: str, verb: str, path: str) -> None:
        if self._reviewer is None:
            raise StartingError("the scheduler is starting, and cannot check tokens yet")
        try:
            user = await self._reviewer.user_of(token)
            if user is None:
                raise RequestError(401, "Kubernetes does not know the token")
            if not await self._reviewer.allows(user, verb, path):
                raise RequestError(403, f"{user.username} may not {verb} the URL {path}")
        except KubeError as error:
            if (now := time.monotonic()) >= self._complain_at:
                self._complain_at = now + _COMPLAINT_SECONDS
                log.warning("cannot check a token", cause=str(error))
            # The cause is not for somebody who may be a stranger.
            raise RequestError(
                503, "cannot check the token; the scheduler's log says why"
            ) from None
