"""The LDAP settings: one file each, in a directory where a Secret is mounted."""

import importlib.util
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from corral.config.problems import ConfigError, Problem, quote, refusal
from corral.config.settings import parse_boolean
from corral.config.text import decode

DIRECTORY_VARIABLE = "CORRAL_LDAP_SECRETS"
_DEFAULT_DIRECTORY = "/run/secrets/ldap"
_OPTIONAL = {"SSL": "false", "Insecure": "false"}


def read_ldap_settings() -> dict[str, Any]:
    """Return the settings by file name. Raises `ConfigError`, which never shows the password."""
    if importlib.util.find_spec("ldap3") is None:
        raise refusal(
            "the ldap group resolver needs the ldap extra: install corral-scheduler[ldap]"
        )
    directory = Path(os.environ.get(DIRECTORY_VARIABLE) or _DEFAULT_DIRECTORY)
    if not directory.is_dir():
        raise refusal(
            f"the ldap group resolver needs its settings in {directory}, which is not a directory: "
            f"mount a Secret there, or set ${DIRECTORY_VARIABLE}"
        )
    settings = {}
    problems = []
    for name, read in _READERS.items():
        path = directory / name
        try:
            text = decode(path.read_bytes()).strip() if path.exists() else ""
            if not (text := text or _OPTIONAL.get(name, "")):
                raise ValueError("the file is missing or empty")
            settings[name] = read(text)
        except (OSError, ValueError, ConfigError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            problems.append(Problem(message=f"LDAP setting {path}: {cause}"))
    if problems:
        raise ConfigError(problems)
    return settings


def _host(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*", text):
        raise ValueError("must be a host name or an address, without a scheme or a port")
    return text


def _port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or not 0 < int(text) < 2**16:
        raise ValueError(f"{quote(text)} is not a port")
    return int(text)


def _distinguished_name(text: str) -> str:
    if "=" not in text:
        raise ValueError(f"{quote(text)} is not a distinguished name such as dc=example,dc=com")
    return text


def _filter(text: str) -> str:
    if "%s" not in text or text[0] + text[-1] != "()" or text.count("(") != text.count(")"):
        raise ValueError(f"{quote(text)} is not a filter with %s for the user, such as (uid=%s)")
    return text


def _attribute(text: str) -> str:
    if not re.fullmatch(r"[\w.;-]+|[*+]", text):
        raise ValueError(f"{quote(text)} is not the name of an attribute")
    return text


_READERS: dict[str, Callable[[str], object]] = {
    "Host": _host,
    "Port": _port,
    "BaseDN": _distinguished_name,
    "Filter": _filter,
    "GroupAttr": _attribute,
    "ReturnAttr": lambda text: [_attribute(name.strip()) for name in text.split(",")],
    "BindUser": str,
    "BindPassword": str,
    "SSL": parse_boolean,
    "Insecure": parse_boolean,
}
