"""What is wrong with a configuration, where, and what was probably meant."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

MAX_PROBLEMS = 1000
"""How many errors, and how many warnings, are collected."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Problem:
    """An error or a warning. Any part of its place may be empty, and `line` zero."""

    message: str
    line: int = 0
    queue: str = ""
    suggestion: str = ""
    """Text to write instead."""
    config_map: str = ""
    key: str = ""

    def __str__(self) -> str:
        parts = [
            f"ConfigMap {self.config_map}" if self.config_map else "",
            f"key {self.key}" if self.key else "",
            f"line {self.line}" if self.line else "",
            f"queue {self.queue}" if self.queue else "",
        ]
        place = ", ".join(filter(None, parts))
        text = f"{place}: {self.message}" if place else self.message
        if self.suggestion:
            text += f"; did you mean {quote(self.suggestion)}?"
        return printable(text)

    def place_in(self, file: str) -> str:
        """As compilers write it, so that editors can jump to the line."""
        return f"{file}:{self.line}" if self.line else file


class ConfigError(Exception):
    """A configuration is refused. `warnings` holds those found along with the errors."""

    def __init__(self, problems: Iterable[Problem], warnings: Iterable[Problem] = ()) -> None:
        self.problems = tuple(problems)
        self.warnings = tuple(warnings)
        super().__init__(self.problems, self.warnings)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def refusal(message: str, line: int = 0) -> ConfigError:
    """An error after which there is no reading on."""
    return ConfigError([Problem(message=message, line=line)])


@dataclass(slots=True)
class Report:
    """Collects problems. The views that `about` returns add to the same lists."""

    errors: list[Problem]
    warnings: list[Problem]
    said: set[str]
    queue: str = ""

    @classmethod
    def new(cls) -> "Report":
        return cls([], [], set())

    def about(self, queue: str) -> "Report":
        return Report(self.errors, self.warnings, self.said, queue)

    def error(self, line: int, message: str, suggestion: str = "") -> None:
        self.errors.append(self._problem(line, message, suggestion))
        if len(self.errors) >= MAX_PROBLEMS:
            last = Problem(message=f"stopped after {MAX_PROBLEMS} errors")
            raise ConfigError([*_by_line(self.errors), last])

    def warn(self, line: int, message: str, suggestion: str = "") -> None:
        if self.takes_warnings:
            self.warnings.append(self._problem(line, message, suggestion))

    def warn_once(self, topic: str, line: int, message: str) -> None:
        if topic not in self.said:
            self.said.add(topic)
            self.warn(line, message)

    def fault(self, fatal: bool, line: int, message: str, suggestion: str = "") -> None:
        """Report a broken rule. It is not fatal where YuniKorn would accept the file."""
        (self.error if fatal else self.warn)(line, message, suggestion)

    @property
    def takes_warnings(self) -> bool:
        return len(self.warnings) < MAX_PROBLEMS

    def close(self) -> tuple[Problem, ...]:
        """Return the warnings in order of line, or raise `ConfigError` if there are errors."""
        warnings = _by_line(self.warnings)
        if not self.takes_warnings:
            warnings += (Problem(message=f"stopped listing warnings after {MAX_PROBLEMS}"),)
        if self.errors:
            raise ConfigError(_by_line(self.errors), warnings)
        return warnings

    def _problem(self, line: int, message: str, suggestion: str) -> Problem:
        return Problem(message=message, line=line, queue=self.queue, suggestion=suggestion)


def _by_line(problems: list[Problem]) -> tuple[Problem, ...]:
    return tuple(sorted(dict.fromkeys(problems), key=lambda problem: problem.line))


def closest(word: str, choices: Iterable[str], cutoff: float = 0.75) -> str:
    """Return the choice of which `word` is likely a misspelling, or the empty string."""
    by_folded = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:100].lower(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else ""


def shorten(text: str) -> str:
    return text if len(text) <= 80 else text[:77] + "..."


def quote(text: str) -> str:
    return f'"{printable(shorten(text))}"'


def printable(text: str) -> str:
    """Spell out control and invisible characters, so that no terminal or log acts on them."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
