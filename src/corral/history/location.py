"""Where the history is kept. No message from here repeats a URL, which may hold a password."""

import re
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from corral.history.periods import DEFAULT_RETENTION, parse_retention

_FORMS = "sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE"
_POSTGRESQL = ("postgresql", "postgres", "postgresql+psycopg")


@dataclass(frozen=True, slots=True)
class Location:
    """The default is memory."""

    url: str = field(default="", repr=False)
    title: str = "memory"
    """Fit for a log."""
    file: Path | None = None
    secrets: tuple[str, ...] = field(default=(), repr=False)
    retention: float = parse_retention(DEFAULT_RETENTION)

    def scrub(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text


def locate(url: str | None, retention: str = DEFAULT_RETENTION) -> Location:
    """Check a URL without connecting. Raises `ValueError`."""
    return replace(_read(url), retention=parse_retention(retention))


def _read(url: str | None) -> Location:
    if not (url := (url or "").strip()):
        return Location()
    scheme, separator, rest = url.partition("://")
    if separator and scheme.lower() == "sqlite":
        return _sqlite(rest)
    if separator and scheme.lower() in _POSTGRESQL:
        return _postgresql(rest)
    if separator and re.fullmatch(r"[\w+.-]{1,30}", scheme):
        raise ValueError(f"the history cannot be kept in {scheme}: give {_FORMS}")
    raise ValueError(f"the history's URL must be {_FORMS}")


def _sqlite(rest: str) -> Location:
    if not rest.startswith("/") or rest in ("/", "/:memory:") or "?" in rest or "\0" in rest:
        raise ValueError(
            "the history's URL must name a file and no options, as sqlite:///relative.db "
            "and sqlite:////var/lib/absolute.db do"
        )
    file = Path(rest[1:]).absolute()
    try:
        cause = "it is a directory" if file.is_dir() else ""
        if not file.parent.is_dir():
            hint = "" if rest.startswith("//") else " (an absolute path needs sqlite:////)"
            cause = f"its directory does not exist{hint}"
    except OSError as error:
        cause = (error.strerror or "it cannot be reached").lower()
    if cause:
        raise ValueError(f"the history cannot be kept in {file}: {cause}")
    return Location(f"sqlite:///{file}", str(file), file)


def _postgresql(rest: str) -> Location:
    try:
        parts = urlsplit(f"//{rest}")
        # Part of a password with a bare @ or / in it would pass for the host, and be shown.
        is_clear = rest.count("@") == parts.netloc.count("@") <= 1 and parts.port != 0
    except ValueError:
        is_clear = False
    if not is_clear or "#" in rest or re.search(r"[\s\0]", rest):
        raise ValueError(
            "the history's URL cannot be read: its port must be a number, and any of @ / ? # "
            "or a space in its user or password must be percent-encoded, such as %40 for @"
        )
    if find_spec("psycopg") is None:
        raise ValueError("a history in PostgreSQL needs: pip install 'corral-scheduler[postgres]'")
    given = [parts.password, *(value for key, value in parse_qsl(parts.query) if "pass" in key)]
    secrets = {form for each in given if each for form in (each, unquote(each))}
    title = f"postgresql://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return Location(
        f"postgresql+psycopg://{rest}", title, None, tuple(sorted(secrets, key=len, reverse=True))
    )
