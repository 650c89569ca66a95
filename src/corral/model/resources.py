"""Amounts of resources, under their Kubernetes names: `cpu` and devices in thousandths, the rest
in units.

YuniKorn's `vcore` is translated where configuration comes in and where its REST API goes out.
"""

from collections.abc import Iterable, Mapping, Sequence

from corral.model.quantity import format_amount, parse_quantity, to_amount
from corral.model.values import FrozenMap

Resources = FrozenMap[str, int]
Amounts = Mapping[str, int]
Totals = dict[str, int]
"""A running sum. It never holds a zero, so an empty one means nothing is used."""


def parse_resources(quantities: Mapping[str, str]) -> Resources:
    return FrozenMap(
        {name: to_amount(name, parse_quantity(text)) for name, text in quantities.items()}
    )


def format_resources(amounts: Amounts) -> str:
    parts = (f"{name} {format_amount(name, amounts[name])}" for name in sorted(amounts))
    return ", ".join(parts) or "nothing"


def add(totals: Totals, amounts: Amounts, times: int = 1) -> None:
    """Add `amounts` to `totals` in place. A negative `times` subtracts."""
    for name, amount in amounts.items():
        if value := totals.get(name, 0) + amount * times:
            totals[name] = value
        else:
            totals.pop(name, None)


def shift_all(sums: Sequence[Totals], amounts: Amounts, sign: int) -> None:
    """Add positive amounts to many sums, or take them out again. This is `add` for hot paths."""
    for name, amount in amounts.items():
        if sign > 0:
            for totals in sums:
                totals[name] = totals[name] + amount if name in totals else amount
        else:
            for totals in sums:
                if left := totals[name] - amount:
                    totals[name] = left
                else:
                    del totals[name]


def total(many: Iterable[Amounts]) -> Totals:
    totals: Totals = {}
    for amounts in many:
        add(totals, amounts)
    return totals


def excess(amounts: Amounts, over: Amounts) -> Resources:
    """Return by how much `amounts` is larger than `over`, for each resource where it is."""
    return FrozenMap(
        {name: gap for name, amount in amounts.items() if (gap := amount - over.get(name, 0)) > 0}
    )
