"""Storing an operator's order with their own credentials, and waiting for the answer."""

import asyncio
import random
import sys
import time
import uuid
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from corral.cli.client import ClientError
from corral.cli.output import show
from corral.config.problems import printable
from corral.kube import controls
from corral.kube.client import Client, open_client
from corral.kube.errors import ApiError, KubeError
from corral.model.controls import UNDOES, Control, Verb
from corral.service.settings import Settings

MAX_REASON = 200
MAX_ORDERS = 500
"""With the scheduler's answers, so many fit in a ConfigMap."""
UNANSWERED = 3
_ATTEMPTS = 30
_LOOK_EVERY = 0.1
_REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Desk:
    """Where orders are handed in.

    Parameters
    ----------
    reason
        Why. The application's users see it.
    scheduler_namespace
        Where Corral runs. By default as for corral run.
    kubeconfig
        By default as for corral run.
    wait
        Seconds to wait for the scheduler's answer, before exiting 3. 0 only stores the order.
    """

    reason: str = ""
    scheduler_namespace: Annotated[str | None, Parameter(env_var="CORRAL_NAMESPACE")] = None
    kubeconfig: Path | None = None
    wait: float = 10

    def submit(self, verb: Verb, fields: dict[str, Any]) -> int:
        """Return the exit status. Raises `ClientError`."""
        if len(self.reason) > MAX_REASON or not self.reason.isprintable():
            raise ClientError(f"--reason must be one line of at most {MAX_REASON} characters")
        if not self.wait >= 0:
            raise ClientError("--wait cannot be negative")
        try:
            settings = Settings(kubeconfig=self.kubeconfig, namespace=self.scheduler_namespace)
        except ValueError as error:
            raise ClientError(str(error)) from None
        where = f"ConfigMap {settings.namespace}/{controls.NAME}"
        try:
            answered = asyncio.run(self._exchange(settings, verb, fields))
        except KubeError as error:
            is_forbidden = isinstance(error, ApiError) and error.status == 403
            hint = f". An operator needs the Role corral-operator, for {where}" * is_forbidden
            raise ClientError(f"{error}{hint}") from None
        if answered.refused:
            raise ClientError(answered.answer)
        if answered.answer or not self.wait:
            show(printable(answered.answer or f"The order is stored in {where}."))
            return 0
        print(
            f"warning: the order is stored in {where}, but no scheduler has answered in "
            f"{self.wait:g}s. One that starts there will. If Corral runs already, check "
            "--scheduler-namespace, and that Corral may watch and patch that ConfigMap",
            file=sys.stderr,
        )
        return UNANSWERED

    async def _exchange(self, settings: Settings, verb: Verb, fields: dict[str, Any]) -> Control:
        async with open_client(settings.kubeconfig) as client:
            who, now = await _identify(client)
            order = Control(
                id=uuid.uuid4().hex, verb=verb, who=who, time=now, reason=self.reason, **fields
            )
            await _store(client, settings.namespace, order)
            deadline = time.monotonic() + self.wait
            while not order.answer and time.monotonic() < deadline:
                await asyncio.sleep(_LOOK_EVERY)
                order = await _latest(client, settings.namespace, order)
            return order


async def _identify(client: Client) -> tuple[str, float]:
    """Return the caller's name, and the time, as the API server has them."""
    question = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    review = await client.json("POST", _REVIEWS, body=question, timeout=controls.TIMEOUT)
    try:
        stamp = datetime.fromisoformat(review["metadata"]["creationTimestamp"])
        return str(review["status"]["userInfo"]["username"])[:300], stamp.timestamp()
    except (KeyError, TypeError, ValueError):
        raise KubeError(f"{client.server} does not say who you are") from None


async def _store(client: Client, namespace: str, order: Control) -> None:
    for attempt in range(_ATTEMPTS):
        try:
            basis = await controls.read(client, namespace)
            stored = basis.controls()
            if len(stored) >= MAX_ORDERS and order.verb not in UNDOES:
                raise KubeError(f"{len(stored)} orders are stored already: undo some first")
            await controls.write(client, basis, (*stored, order))
            return
        except ApiError as error:
            if error.status == 404:
                await controls.create(client, namespace)
            elif error.status == 409:
                await asyncio.sleep(random.uniform(0, 0.02 * attempt))
            else:
                raise
    raise KubeError("others keep changing the stored orders, so this one was not stored")


async def _latest(client: Client, namespace: str, order: Control) -> Control:
    try:
        stored = (await controls.read(client, namespace)).controls()
    except KubeError:
        return order  # It is stored, so a failure to look must not read as a refusal.
    if found := next((each for each in stored if each.id == order.id), None):
        return found
    raise KubeError("another order replaced this one at once: see corral apps or corral queues")
