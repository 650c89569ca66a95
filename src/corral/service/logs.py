"""The log of a command. Corral's modules use structlog; only a command says where that goes.

Records of libraries take the same route, so that every line has the same format. Names, labels and
error messages are other people's text: no format lets one start a line or steer a terminal.
"""

import json
import logging
import sys
from collections.abc import Mapping
from typing import Literal

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from corral.config.problems import printable

Format = Literal["json", "console"]

# The ConfigMaps use YuniKorn's names for the parts of a scheduler.
_PARTS = {
    "corral": "",
    "corral.kube": "kubernetes",
    "corral.service": "shim",
    "corral.service.configuration": "core.config",
    "corral.service.write_log": "core.scheduler",
    "corral.web": "core.rest",
    "core.scheduler.application.usage": "core.scheduler.application.usage",
}


def configure(log_format: Format | None) -> None:
    """Log to standard error: by default as JSON, or for the console if that is a terminal."""
    as_json = log_format == "json" if log_format else not sys.stderr.isatty()
    common: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[
            structlog.stdlib.filter_by_level,
            *common,
            structlog.stdlib.ProcessorFormatter.wrap_for_formatter,
        ],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            _render_json if as_json else _render_console, foreign_pre_chain=common
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    set_levels({})


def set_levels(levels: Mapping[str, int]) -> None:
    """Apply `Options.log_levels` in place of the last. The longest dotted prefix wins."""
    for logger, name in _PARTS.items():
        while name and name not in levels:
            name = name.rpartition(".")[0]
        logging.getLogger(logger).setLevel(levels.get(name, logging.INFO))


def _render_json(_logger: WrappedLogger, _method: str, entry: EventDict) -> str:
    first = {key: entry.pop(key) for key in ("time", "level", "logger", "event")}
    return json.dumps(first | dict(entry), default=str)


def _render_console(_logger: WrappedLogger, _method: str, entry: EventDict) -> str:
    del entry["logger"]
    traceback = entry.pop("exception", "").splitlines()
    words = [entry.pop("time"), f"{entry.pop('level'):7}", str(entry.pop("event"))]
    words += [f"{key}={_quote(str(value))}" for key, value in entry.items()]
    return "\n    ".join(map(printable, [" ".join(words), *traceback]))


def _quote(value: str) -> str:
    plain = value and not any(char in value for char in ' "=')
    return value if plain else json.dumps(value, ensure_ascii=False)
