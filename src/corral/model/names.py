"""Kubernetes' rules for the text of names and labels."""

import re

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DOMAIN = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


def is_label_value(text: str) -> bool:
    return not text or _NAME.fullmatch(text) is not None


def is_subdomain(text: str) -> bool:
    return len(text) <= 253 and _DOMAIN.fullmatch(text) is not None


def is_namespace(text: str) -> bool:
    return len(text) <= 63 and "." not in text and is_subdomain(text)


def is_label_key(text: str) -> bool:
    domain, slash, name = text.rpartition("/")
    if slash and not is_subdomain(domain):
        return False
    return _NAME.fullmatch(name) is not None
