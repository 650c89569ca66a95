"""How a service's command ends when the fault lies outside Corral. A bug keeps its traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from corral.config.problems import ConfigError, printable
from corral.kube.errors import KubeError
from corral.web.certificate import CertificateError
from corral.web.server import ListenError


@contextmanager
def exit_on_failure(invalid: str) -> Iterator[None]:
    """Exit 1 with the cause. `invalid` heads the list of a configuration's problems."""
    message = None
    try:
        yield
    except* ConfigError as failure:
        message = "\n  ".join([f"{invalid}:", *str(failure.exceptions[0]).splitlines()])
    except* (KubeError, ListenError, CertificateError) as failure:
        message = printable(str(failure.exceptions[0]))
    if message:
        sys.exit(f"error: {message}")
