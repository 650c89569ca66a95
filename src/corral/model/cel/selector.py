"""Compiles a selector, and judges devices by it."""

import re
from collections.abc import Hashable
from functools import lru_cache
from math import ceil
from typing import Any

from corral.model.cel.analysis import TOO_COSTLY, Analysis, Path, RefusedError
from corral.model.cel.library import environment, quantity_value, version_value
from corral.model.cel.syntax import read_syntax
from corral.model.devices import Device, Version

_MAX_LENGTH = 10 * 1024  # The API server's limit.
_MAX_SERIALIZED = 50_000
_BASE_COST = 60
_STATUS_CODE = re.compile(r"^[A-Z_]+: (ERROR: <input>:)?| \[[A-Z_]+\]$")
_MISSING_KEY = re.compile(r"Key not found in map ?: ")


class DeviceSelector:
    """One expression. Nothing here raises, and no call takes more than some 50 ms."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.error = ""
        """Why it can judge no device at all."""
        self.cost = 1
        """The most that one call of `judge` takes, in microseconds."""
        self._attributes: tuple[str, ...] | None = ()
        self._capacities: tuple[str, ...] | None = ()
        """The full names that it reads. None means that it may read any."""
        try:
            self._compile(text)
        except RefusedError as error:
            self.error = str(error)
        except RecursionError:
            self.error = TOO_COSTLY
        except (RuntimeError, TypeError, ValueError) as error:
            self.error = f"it does not compile: {_reword(str(error))}"

    def _compile(self, text: str) -> None:
        if len(text) > _MAX_LENGTH:
            raise RefusedError(f"it is longer than {_MAX_LENGTH:,} characters")
        # The API server has checked the types, and checking them can take exponential time.
        serialized = bytearray(environment().compile(text, disable_check=True).serialize())
        if len(serialized) > _MAX_SERIALIZED:
            raise RefusedError(TOO_COSTLY)
        analysis = Analysis(read_syntax(serialized))
        # In Kubernetes an unknown domain reads as an empty map, and yet is not `in` the device.
        # So `attributes` is padded with every domain that the text could mean, and the uses that
        # would notice are pointed at `Attributes`, which is not. The same goes for `capacity`.
        for field in analysis.enumerated:
            field[:1] = bytes(field[:1]).upper()
        self._program = environment().deserialize(bytes(serialized))
        self._padding: dict[str, dict[str, Any]] = {word: {} for word in sorted(analysis.words)}
        self._attributes = _names_read(analysis.reads, "attributes")
        self._capacities = _names_read(analysis.reads, "capacity")
        self.cost = _BASE_COST + len(self._padding) + ceil(analysis.cost)

    def key(self, device: Device) -> Hashable:
        """Return a value that is equal only for devices that get the same verdict."""
        attributes, capacity, driver = device.attributes, device.capacity, device.id.driver
        key: list[Hashable] = [driver, device.is_shareable]
        if self._attributes is None:
            key.append(tuple(attributes))
        for name in attributes if self._attributes is None else self._attributes:
            value = attributes.get(name)
            key += (value, value is True or value is False)  # To Python, True equals 1.
        if self._capacities is None:
            key += [(name, each.value) for name, each in capacity.items()]
        for name in self._capacities or ():
            found = capacity.get(name) or capacity.get(name.removeprefix(f"{driver}/"))
            key.append(found and found.value)
        return tuple(key)

    def judge(self, device: Device) -> bool | str:
        """Say whether a device is selected. A string is an error, and is no verdict."""
        if self.error:
            return self.error
        try:
            result = self._program.eval(data={"device": self._describe(device)})
            kind = result.type().name()
            if kind == "BOOL":
                return bool(result.value())
            if kind == "ERROR":
                return _reword(result.value())
        except (RuntimeError, TypeError, ValueError, OverflowError) as error:
            if "Unimplemented type" not in str(error):  # How an optional result is refused.
                return _reword(str(error))
        return "its result is not a boolean"

    def _describe(self, device: Device) -> dict[str, Any]:
        driver = device.id.driver
        attributes: dict[str, dict[str, Any]] = {}
        capacity: dict[str, dict[str, Any]] = {}
        for full_name, value in device.attributes.items():
            domain, _, name = full_name.rpartition("/")
            plain = version_value(value.text) if isinstance(value, Version) else value
            attributes.setdefault(domain or driver, {})[name] = plain
        # If a capacity is given both with and without its domain, the former counts.
        for full_name in sorted(device.capacity, key=lambda name: "/" in name):
            domain, _, name = full_name.rpartition("/")
            amount = quantity_value(device.capacity[full_name].value)
            capacity.setdefault(domain or driver, {})[name] = amount
        return {
            "driver": driver,
            "allowMultipleAllocations": device.is_shareable,
            "attributes": {**self._padding, driver: {}, **attributes},
            "capacity": {**self._padding, driver: {}, **capacity},
            "Attributes": attributes,
            "Capacity": capacity,
        }


@lru_cache(maxsize=1024)
def compile_selector(text: str) -> DeviceSelector:
    return DeviceSelector(text)


def _names_read(reads: set[Path], field: str) -> tuple[str, ...] | None:
    paths = [path for path in reads if not path or path[0].lower() == field]
    if any(len(path) < 3 for path in paths):
        return None
    return tuple(sorted({f"{path[1]}/{path[2]}" for path in paths}))


def _reword(message: str) -> str:
    message = _STATUS_CODE.sub("", message.partition("\n")[0])
    if "Iteration budget" in message:
        return TOO_COSTLY
    return _MISSING_KEY.sub("the device has no attribute or capacity ", message)[:160]
