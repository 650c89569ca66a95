"""Kinds of option that several commands take."""

from contextlib import suppress
from typing import Annotated, Literal
from urllib.parse import urlsplit

from cyclopts import Parameter

Repeated = Annotated[tuple[str, ...], Parameter(negative="", show_default=False)]
Flag = Annotated[bool, Parameter(negative="", show_default=False)]
LogFormat = Literal["json", "console"] | None


def rest_address(given: str | None) -> str | None:
    """Return the URL that comes before YuniKorn's /ws/v1. Raises `ValueError`."""
    if not (text := (given or "").strip()):
        return None
    is_plain = text.isprintable() and " " not in text
    with suppress(ValueError):
        url = urlsplit(text if "://" in text else f"http://{text}")
        if url.username is not None:
            text = "one with a user"  # Its password must not be shown.
        elif url.scheme in ("http", "https") and url.hostname and url.port != 0 and is_plain:
            return f"{url.scheme}://{url.netloc}{url.path.partition('/ws/v1')[0].rstrip('/')}"
    raise ValueError(f"--yunikorn must be a URL such as http://yunikorn-service:9080, not {text!r}")
