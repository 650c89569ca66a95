"""Keeps the API server calling this replica and trusting it, in step with the other replicas.

There is no leader. Each replica runs the same pass whenever the Secret or a webhook configuration
changes. It reads the configurations *before* the Secret and writes them conditionally, so a slow
replica cannot replace a newer bundle with an older one.

A rotation has no gap because trust always comes first and goes last. A new authority is published,
and signs our certificate only once it has been there for a while. An authority that has left the
Secret stays published for longer than that, and in any case while we still serve with it.
"""

import asyncio
import math
import ssl
import time
from contextlib import suppress

import structlog

from corral.admission import webhooks
from corral.admission.certificates import Authority, join_bundle
from corral.admission.objects import Object, Slot
from corral.admission.secret import SECRET, AuthorityStore
from corral.admission.settings import AdmissionSettings
from corral.admission.webhooks import Registration
from corral.kube.client import Client
from corral.kube.errors import ApiError, CredentialsError, KubeError
from corral.kube.rate_limit import TokenBucket

_LONGEST_REST = 3600  # Nothing announces that an authority has fallen due.
_LONGEST_BACKOFF = 10

log = structlog.get_logger()


class _MissingError(KubeError):
    """Something that the installation provides is not there."""


class Registrar:
    """Works while `run` and each of `informers` run, once `use_service` has been called."""

    def __init__(self, client: Client, settings: AdmissionSettings) -> None:
        self.context: ssl.SSLContext | None = None
        """For new connections, once there is one that the API server will trust."""
        self.registered = asyncio.Event()
        self.trouble: str | None = None

        self._client = client
        self._settings = settings
        self._timing = settings.timing
        self._store = AuthorityStore(client, settings.namespace)
        self._slots = webhooks.slots(client)
        self._stale = asyncio.Event()
        self.informers = [it.informer(self._stale.set) for it in (self._store.slot, *self._slots)]
        # Another program may undo our repairs as fast as we make them.
        self._repairs = TokenBucket(0.5, 30)

        self._service = ""
        self._hosts: dict[str, None] = {}
        self._authorities: list[Authority] = []
        self._signer: Authority | None = None
        self._retire_at = 0.0
        self._trusted_at: dict[bytes, float] = {}
        self._asserted: dict[str, str] = {}  # By configuration: the digest that we last put there.
        self._deferring: dict[str, tuple[str, float]] = {}  # Another's digest, and until when.

    def use_service(self, name: str) -> None:
        """Be called through this Service. Earlier names stay on the certificate."""
        if name != self._service:
            self._service = name
            qualified = f"{name}.{self._settings.namespace}"
            self._hosts |= dict.fromkeys([f"{qualified}.svc", qualified, name])
            self.renew()

    def renew(self) -> None:
        """Issue a new server certificate, and check the authorities."""
        if self._signer is not None and not self._signer.is_due:
            self._serve_with(self._signer)
        self._stale.set()

    async def run(self) -> None:
        """Run until cancelled. Raises `KubeError` if the first registration is refused."""
        backoff = 0.0
        while True:
            self._stale.clear()
            began = time.monotonic()
            try:
                await self._reconcile()
            except KubeError as error:
                rest = backoff = min(backoff * 2 or 0.05, _LONGEST_BACKOFF)
                self._report(error)
            else:
                self.trouble, backoff = None, 0.0
                self.registered.set()
                rest = self._next_deadline(began) - time.monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(rest):
                    await self._stale.wait()

    def _report(self, error: KubeError) -> None:
        status = error.status if isinstance(error, ApiError) else None
        if status == 409:
            return  # Another replica was faster.
        self.trouble = f"cannot register the webhooks: {error}"
        hopeless = status in (400, 401, 403, 422) or isinstance(
            error, CredentialsError | _MissingError
        )
        if hopeless and not self.registered.is_set():
            raise KubeError(self.trouble) from error
        log.warning(self.trouble)

    def _next_deadline(self, after: float) -> float:
        deadlines = [self._retire_at, *self._trusted_at.values()]
        deadlines += [until for _, until in self._deferring.values()]
        return min([after + _LONGEST_REST, *(it for it in deadlines if it > after)])

    async def _reconcile(self) -> None:
        stored = [await slot.read() or {"metadata": {"name": slot.name}} for slot in self._slots]
        owners = await self._owners()
        await self._refresh_authorities(owners)

        bundles = [bundle for each in stored for bundle in webhooks.bundles(each) or [[]]]
        published = [it for it in self._authorities if all(it.pem in each for each in bundles)]
        if self._signer is None:
            self._serve_with(_longest_lived(published or self._authorities))
        self._trusted_at = {
            it.pem: self._trusted_at.get(it.pem, time.monotonic() + self._timing.trust)
            for it in published
        }
        best = _longest_lived(self._authorities)
        assert self._signer is not None
        trusted = self._trusted_at.get(best.pem, math.inf) <= time.monotonic()
        if trusted and best.pem != self._signer.pem:
            self._serve_with(best)

        for slot, each in zip(self._slots, stored, strict=True):
            await self._repair(slot, each, owners)

    async def _owners(self) -> list[Object]:
        if not (name := self._settings.owner_cluster_role):
            return []
        api = "rbac.authorization.k8s.io/v1"
        role = await Slot(self._client, f"/apis/{api}/clusterroles", name).read()
        if role is None or "deletionTimestamp" in role["metadata"]:
            raise _MissingError(f"their owner, the ClusterRole {name}, does not exist")
        uid = role["metadata"]["uid"]
        return [{"apiVersion": api, "kind": "ClusterRole", "name": name, "uid": uid}]

    async def _refresh_authorities(self, owners: list[Object]) -> None:
        try:
            authorities = await self._store.refresh(owners)
        except ApiError as error:
            if error.status != 403 or not error.request.startswith("POST"):
                raise
            problem = (
                f"the Secret {SECRET} is missing from namespace {self._settings.namespace}: "
                "create it empty, or allow the controller to create Secrets"
            )
            if not self._authorities:
                raise _MissingError(problem) from error
            log.warning(problem)  # Those that we have are good for months.
            return
        if [it.pem for it in authorities] != [it.pem for it in self._authorities]:
            self._retire_at = time.monotonic() + self._timing.retire
        self._authorities = authorities

    def _serve_with(self, signer: Authority) -> None:
        self._signer = signer
        self.context = signer.server_context(list(self._hosts))
        log.info("issued a server certificate", expires=signer.expiry.isoformat())

    async def _repair(self, slot: Slot, stored: Object, owners: list[Object]) -> None:
        assert self._signer is not None
        present = webhooks.bundles(stored)
        needed = [authority.pem for authority in (*self._authorities, self._signer)]
        if time.monotonic() < self._retire_at:
            needed += [certificate for bundle in present for certificate in bundle]

        ours = Registration(
            webhooks.wanted_webhooks(slot.name, self._settings, self._service), owners
        )
        found, intact = Registration.of(stored), webhooks.is_intact(stored)
        wanted = found if intact and self._defers(slot.name, found.digest, ours.digest) else ours
        is_right = intact and found.digest == wanted.digest
        if not is_right or any(set(bundle) != set(needed) for bundle in present):
            await self._repairs.take()
            await slot.write(wanted.onto(stored, join_bundle(needed)))
            log.info("wrote a webhook configuration", name=slot.name)
        self._asserted[slot.name] = ours.digest

    def _defers(self, name: str, found: str, ours: str) -> bool:
        """Whether to let another replica's options stand. Ours prevail while they are new."""
        if found == ours or self._asserted.get(name) != ours:
            self._deferring.pop(name, None)
            return False
        if self._deferring.get(name, ("", 0))[0] != found:
            self._deferring[name] = (found, time.monotonic() + self._timing.defer)
            log.info("another replica has registered different options", name=name)
        return time.monotonic() < self._deferring[name][1]


def _longest_lived(authorities: list[Authority]) -> Authority:
    return max(authorities, key=lambda authority: authority.expiry)
