"""What is wrong with an input, what was assumed about it, and how large it may be."""

from collections import Counter

from corral.config.problems import printable
from corral.engine.views import counted

MAX_FILE_BYTES = 256 * 2**20
MAX_PODS = 1_000_000
MAX_NODES = 50_000
MAX_SECONDS = 100 * 365 * 86400


class InputError(Exception):
    """The input is refused. The text names the place, as `FILE:LINE`, and the cause."""

    def __init__(self, place: str, cause: str) -> None:
        super().__init__(printable(f"{place}: {cause}"))


class Notes:
    """Whatever was ignored or assumed, in the order in which it first came up."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()

    def add(self, text: str) -> None:
        self._counts[text, ""] += 1

    def count(self, text: str, noun: str, number: int = 1) -> None:
        """Say `text` once, with the total number of `noun`s that it was said of."""
        self._counts[text, noun] += number

    def texts(self) -> list[str]:
        return [
            printable(f"{text} ({counted(number, noun)})" if noun else text)
            for (text, noun), number in self._counts.items()
        ]


class Allowance:
    """Refuses too many pods or nodes before they are made."""

    def __init__(self) -> None:
        self._taken: Counter[str] = Counter()

    def take_pods(self, count: int, place: str) -> None:
        self._take("pods", count, MAX_PODS, place)

    def take_nodes(self, count: int, place: str) -> None:
        self._take("nodes", count, MAX_NODES, place)

    def _take(self, what: str, count: int, most: int, place: str) -> None:
        self._taken[what] += count
        if self._taken[what] > most:
            raise InputError(place, f"this brings the input past the limit of {most:,} {what}")
