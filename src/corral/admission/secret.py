"""The Secret through which replicas share two certificate authorities."""

import base64
from typing import Any

import structlog

from corral.admission.certificates import LIFETIME, Authority
from corral.admission.objects import Slot
from corral.kube.client import Client

SECRET = "admission-controller-secrets"

log = structlog.get_logger()


class AuthorityStore:
    def __init__(self, client: Client, namespace: str) -> None:
        self.slot = Slot(client, f"/api/v1/namespaces/{namespace}/secrets", SECRET)
        self._read: dict[int, tuple[tuple[str, str], Authority | None]] = {}

    async def refresh(self, owners: list[dict[str, Any]]) -> list[Authority]:
        """Return both authorities, after replacing any that is missing, unusable or due.

        Raises `KubeError`, with status 409 if another replica got there first. `owners` is for a
        Secret that has to be created.
        """
        secret = await self.slot.read() or {"metadata": {"name": SECRET, "ownerReferences": owners}}
        data = secret["data"] = secret.get("data") or {}
        sound = {number: self._sound(number, data) for number in (1, 2)}
        authorities = []
        for number, authority in sound.items():
            if authority is None:
                # Staggered, so that they never fall due together.
                first_of_two = number == 1 and sound[2] is None
                authority = Authority.create(LIFETIME / 2 if first_of_two else LIFETIME)
                data[f"cacert{number}.pem"] = base64.b64encode(authority.pem).decode()
                data[f"cakey{number}.pem"] = base64.b64encode(authority.key_pem).decode()
                self._read[number] = (_entries(number, data), authority)
            authorities.append(authority)
        if replaced := [number for number in sound if sound[number] is None]:
            await self.slot.write(secret)
            log.info("created certificate authorities", secret=SECRET, numbers=replaced)
        return authorities

    def _sound(self, number: int, data: dict[str, str]) -> Authority | None:
        entries = _entries(number, data)
        known, authority = self._read.get(number, (None, None))
        if entries != known:  # Checking a large RSA key takes a good part of a second.
            authority = Authority.read(*map(base64.b64decode, entries))
            self._read[number] = (entries, authority)
        return None if authority is None or authority.is_due else authority


def _entries(number: int, data: dict[str, str]) -> tuple[str, str]:
    return data.get(f"cacert{number}.pem") or "", data.get(f"cakey{number}.pem") or ""
