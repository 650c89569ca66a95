"""Where tests find the docs, the examples and the chart."""

from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
