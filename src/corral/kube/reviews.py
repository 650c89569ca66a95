"""Asks the API server whose a token is, and what that user may do. Answers are kept briefly."""

import asyncio
import hashlib
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

import msgspec

from corral.kube.client import Client
from corral.kube.errors import KubeError, Unreachable

T = TypeVar("T")

YES_SECONDS = 60.0
NO_SECONDS = 5.0
CAPACITY = 4096  # Answers of each kind.
TIMEOUT = 5.0


class User(msgspec.Struct):
    username: str = ""
    uid: str = ""
    groups: list[str] = []
    extra: dict[str, list[str]] = {}


class _Status(msgspec.Struct):
    authenticated: bool = False
    user: User | None = None
    allowed: bool = False


class _Review(msgspec.Struct):
    status: _Status


class Reviewer:
    """Each method raises `KubeError` if the API server gives no answer. That is not remembered."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._users = _Answers[User | None]()
        self._verdicts = _Answers[bool]()

    async def user_of(self, token: str) -> User | None:
        async def ask() -> User | None:
            status = await self._review("authentication", "TokenReview", {"token": token})
            return status.user if status.authenticated else None

        return await self._users.get(token, ask)

    async def allows(self, user: User, verb: str, path: str) -> bool:
        """Whether the user may use a non-resource URL."""
        spec = {
            "user": user.username,
            "uid": user.uid,
            "groups": user.groups,
            "extra": user.extra,
            "nonResourceAttributes": {"verb": verb, "path": path},
        }

        async def ask() -> bool:
            return (await self._review("authorization", "SubjectAccessReview", spec)).allowed

        return await self._verdicts.get(spec, ask)

    async def _review(self, group: str, kind: str, spec: object) -> _Status:
        version = f"{group}.k8s.io/v1"
        body = {"apiVersion": version, "kind": kind, "spec": spec}
        reply = await self._client.request("POST", f"/apis/{version}/{kind.lower()}s", body=body)
        try:
            return msgspec.json.decode(reply, type=_Review).status
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise KubeError(f"the API server's answer is not a {kind}") from None


class _Answers(Generic[T]):
    """Keeps digests of the questions, so no token. A flood of noes cannot push out a yes."""

    def __init__(self) -> None:
        self._yes: OrderedDict[bytes, tuple[float, T]] = OrderedDict()
        self._no: OrderedDict[bytes, tuple[float, T]] = OrderedDict()
        self._asking: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def get(self, question: object, ask: Callable[[], Awaitable[T]]) -> T:
        """Callers with the same question share one request."""
        key = hashlib.sha256(msgspec.json.encode(question)).digest()
        try:
            async with asyncio.timeout(TIMEOUT), self._asking.setdefault(key, asyncio.Lock()):
                kept = self._yes.get(key) or self._no.get(key)
                if kept and time.monotonic() < kept[0]:
                    return kept[1]
                answer = await ask()
                self._keep(key, answer)
                return answer
        except TimeoutError:
            raise Unreachable(f"no review was answered within {TIMEOUT:g} s") from None

    def _keep(self, key: bytes, answer: T) -> None:
        self._yes.pop(key, None)
        self._no.pop(key, None)
        answers, seconds = (self._yes, YES_SECONDS) if answer else (self._no, NO_SECONDS)
        answers[key] = (time.monotonic() + seconds, answer)
        if len(answers) > CAPACITY:
            answers.popitem(last=False)
