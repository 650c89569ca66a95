"""Carries the operators' orders to the engine, and its answers back to their ConfigMap."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from corral.engine.events import ControlsChanged, Event
from corral.engine.views import CONTROL_REASONS, View, control_subject
from corral.kube import controls
from corral.kube.client import Client
from corral.kube.controls import NAME, ControlMap, UnreadableError
from corral.kube.errors import ApiError, KubeError
from corral.kube.event_poster import EventPoster
from corral.kube.informer import Deleted, Informer, Undecodable
from corral.model.controls import Control

QUICK_LOOK, SLOW_LOOK = 0.05, 5.0
"""How often the engine is asked: while it owes an answer, and while any order could lapse."""

log = structlog.get_logger()


class ControlKeeper:
    def __init__(
        self,
        client: Client,
        namespace: str,
        view: View,
        deliver: Callable[[list[Event]], Awaitable[None]],
    ) -> None:
        # Optional, since the roles of release 0.1.0 do not allow it.
        self.watch = Informer(
            client,
            controls.collection(namespace),
            ControlMap,
            self._changed,
            field_selector=f"metadata.name={NAME}",
            optional=True,
        )
        self.flaw = ""
        """Why the ConfigMap cannot be read. The orders that were read last then stay in force."""
        self._client = client
        self._view = view
        self._deliver = deliver
        self._basis: ControlMap | None = None
        self._stored: tuple[Control, ...] = ()
        self._news = asyncio.Event()
        self._trouble = ""

    async def answer(self, poster: EventPoster) -> None:
        """Store the engine's answers until cancelled. Only the leader does."""
        while True:
            self._news.clear()
            pause = SLOW_LOOK if self._stored else None
            # The engine's list must come from this very version, or it would drop newer orders.
            revised = self._view.revised_controls(self._stored)
            if (basis := self._basis) is None:
                pause = None
            elif revised is not None and revised != self._stored:
                await self._write(basis, revised, poster)
            elif not all(each.answer for each in self._stored):
                pause = QUICK_LOOK
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._news.wait()

    async def _changed(self, changes: list[ControlMap | Undecodable | Deleted]) -> None:
        latest, self._basis = changes[-1], None
        try:
            if isinstance(latest, Undecodable):
                raise UnreadableError(f"cannot read ConfigMap {NAME}: {latest.cause}")
            if isinstance(latest, Deleted) and self.watch.is_absent:  # That must release nothing.
                raise UnreadableError(f"Corral may no longer list and watch ConfigMap {NAME}")
            stored = () if isinstance(latest, Deleted) else latest.controls()
        except UnreadableError as error:
            self.flaw = str(error)
            log.error("the operators' orders cannot be read", cause=self.flaw)
            return
        if isinstance(latest, Deleted) and self._stored:
            log.warning("the operators' orders are gone, and no longer in force", configmap=NAME)
        self._basis = None if isinstance(latest, Deleted) else latest
        self.flaw, self._stored = "", stored
        await self._deliver([ControlsChanged(stored)])
        self._news.set()

    async def _write(
        self, basis: ControlMap, revised: tuple[Control, ...], poster: EventPoster
    ) -> None:
        before = self._stored
        try:
            await controls.write(self._client, basis, revised)
        except KubeError as error:
            is_outdated = isinstance(error, ApiError) and error.status in (404, 409)
            if not is_outdated and self._trouble != str(error):
                log.warning("cannot store the answers to operators' orders", cause=str(error))
            self._trouble = str(error)
            return
        self._trouble = ""
        asked, kept = {it.id for it in before if not it.answer}, {it.id: it for it in revised}
        slots = {it.slot for it in revised if it.id in asked}
        for order in before:
            if order.id in asked and (answered := kept.get(order.id)) and answered.answer:
                reason, message = _verdict(answered)
            elif order.is_in_force and order.id not in kept and order.slot not in slots:
                reason = "Lapsed"
                message = f"The {order.verb} of {control_subject(order)} has nothing left to act on"
            else:
                continue
            log.info("an operator's order", outcome=reason, message=message)
            where = basis.metadata.namespace, NAME, basis.metadata.uid
            poster.post_on("ConfigMap", *where, reason, message, warning=reason == "Refused")


def _verdict(order: Control) -> tuple[str, str]:
    if order.refused:
        return (
            "Refused",
            f"Refused, as {order.answer}. The {order.verb} was asked for {order.signature}",
        )
    return CONTROL_REASONS[order.verb], order.answer
