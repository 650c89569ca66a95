"""Corral, a batch scheduler for Kubernetes.

`Scheduler` and `Settings` are the public API. Every submodule is internal.
"""

TYPE_CHECKING = False  # Importing `typing` for this would double the time to import the package.
if TYPE_CHECKING:
    from corral.service.scheduler import Scheduler
    from corral.service.settings import Settings

__version__ = "0.1.0"
__all__ = ["Scheduler", "Settings", "__version__"]

_HOMES = {"Scheduler": "corral.service.scheduler", "Settings": "corral.service.settings"}

if not TYPE_CHECKING:  # A type checker would take any misspelt name for an attribute.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return [*globals(), *_HOMES]
