"""The annotation that says who submitted a pod, and who may write what in it."""

from typing import Any

import msgspec

from corral.admission.policy import Policy
from corral.admission.reviews import DeniedError, User
from corral.kube.decode.names import USER_INFO
from corral.kube.decode.wire import DecodeError, Parser


class _Claim(msgspec.Struct, omit_defaults=True):
    user: str = ""
    groups: list[str] = []


_parse_object = Parser(dict[str, Any])


def describe(user: User) -> str:
    return msgspec.json.encode(_Claim(user.username, user.groups)).decode()


def vet(claimed: str, user: User, policy: Policy, scheduler_user: str) -> str:
    """Return the annotation to store where `user` supplied `claimed`. Raises `DeniedError`."""
    if policy.bypass_auth:
        return claimed
    trusted = user.username == scheduler_user or policy.trusts(user.username, user.groups)
    try:
        claim = _read(claimed)
    except DecodeError as error:
        if trusted:
            raise DeniedError(f"invalid annotation {error}") from None
    else:
        if trusted:
            return claimed
        if claim.user == user.username and set(claim.groups) <= set(user.groups):
            return describe(user)  # Leaving a group out would escape that group's limits.
    raise DeniedError(
        f"user {user.username} with groups [{','.join(user.groups)}] "
        "is not allowed to set user annotation"
    )


def _read(text: str) -> _Claim:
    # The scheduler ignores the case of the keys.
    fields = {key.lower(): value for key, value in _parse_object(text.encode(), USER_INFO).items()}
    try:
        return msgspec.convert({key: it for key, it in fields.items() if it is not None}, _Claim)
    except msgspec.ValidationError as error:
        raise DecodeError(f"{USER_INFO}: {error}") from None
