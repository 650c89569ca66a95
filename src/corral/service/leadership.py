"""A replica's way from standby to leader, and its hand-over at a stop.

A standby follows the cluster but withholds `Synced`, so its engine decides nothing. A replica
leads at most once in a run: if it loses the Lease, the run ends and a restart rebuilds the state.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog

from corral.kube.client import Client
from corral.kube.lease import Election, Holder
from corral.service.kubernetes import Kubernetes
from corral.service.lifecycle import Scope
from corral.service.loop import Loop
from corral.service.stand_in import stand_in
from corral.web.address import Address
from corral.web.forwarding import Leader, NoLeaderError, NoLeaderYetError

WIND_DOWN_SECONDS = 2.0

log = structlog.get_logger()


def card(address: Address | None, certificate: bytes | None) -> dict[str, str]:
    """What a leader tells the standbys, so that they can forward requests to it."""
    entries = {"address": address and str(address), "sha256": certificate and certificate.hex()}
    return {key: value for key, value in entries.items() if value}


class Leadership:
    def __init__(
        self, election: Election, client: Client, kubernetes: Kubernetes, loop: Loop
    ) -> None:
        self._election = election
        self._client = client
        self._kubernetes = kubernetes
        self._loop = loop
        self._calm = 0.0  # Unless the loop winds down, any write may still land.
        client.fence = election.check

    @property
    def leads(self) -> bool:
        return self._election.leading and self._loop.ready.is_set()

    def troubles(self) -> list[str]:
        """A failed renewal counts only once the leader's authority has lapsed."""
        election = self._election
        return [election.trouble] if election.trouble and not election.leading else []

    async def start(self, scope: Scope) -> None:
        """Return once the cluster has been read and, if the Lease was free, the engine is ready."""
        election = self._election
        await scope.enter(self._releasing())
        scope.spawn(self._decide(), name="decide")
        scope.spawn(stand_in(election, self._client), name="stand in for a held-up loop")
        await election.enter()
        if election.won.is_set():
            scope.spawn(election.run(), name="keep the Lease")
            await self._kubernetes.follow(scope)  # These lists are younger than the win.
            await self._lead(scope)
        else:
            await self._kubernetes.follow(scope)  # A warm standby should win before a cold one.
            scope.spawn(election.run(), name="seek the Lease")
            scope.spawn(self._take_over(scope), name="take over")

    def locate(self) -> Leader | None:
        """Return the replica that should answer, or None for this one. Raises `NoLeaderError`."""
        election = self._election
        if self.leads:
            return None
        if election.leading:
            raise NoLeaderYetError("this replica is taking over")
        if election.won.is_set():
            raise NoLeaderError("this replica no longer renews the Lease")
        if (rival := election.rival) is None:
            raise NoLeaderError("no replica is known to hold the Lease")
        return _leader(rival)

    async def _take_over(self, scope: Scope) -> None:
        await self._election.won.wait()
        await self._kubernetes.catch_up(self._election.footprint)
        await self._lead(scope)

    async def _lead(self, scope: Scope) -> None:
        await self._kubernetes.begin(scope)
        await self._loop.ready.wait()
        log.info("leading")

    async def _decide(self) -> None:
        """Run the loop. At a stop, first let the writes that have been sent get their answers."""
        async with asyncio.TaskGroup() as group:
            steps = group.create_task(self._loop.run(), name="take steps")
            try:
                await asyncio.Event().wait()
            finally:
                self._election.resign()
                if not steps.done():
                    self._client.set_rate(0, 1)  # Those that queue for it are withheld at once.
                    self._calm = await self._loop.wind_down(WIND_DOWN_SECONDS)

    @asynccontextmanager
    async def _releasing(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            # Before it is ready, it may not have seen all that the leader before it did.
            footprint = self._kubernetes.footprint() if self._loop.ready.is_set() else None
            await self._election.release(calm=self._calm, footprint=footprint)


def _leader(holder: Holder) -> Leader:
    if "address" not in holder.card:
        raise NoLeaderError(f"{holder.identity} is stopping, or was started without --advertise")
    try:
        address = Address.parse(holder.card["address"])
        digest = bytes.fromhex(holder.card.get("sha256", ""))
        if len(digest) in (0, 32):
            return Leader(holder.identity, address, digest or None)
    except ValueError:
        pass
    raise NoLeaderError("the Lease's annotations do not give an address and a certificate")
