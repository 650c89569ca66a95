"""Judges another scheduler's decisions with an engine that makes none of its own."""

HEADER = "Corral-Shadow"
"""On each reply of a shadow, whose REST API could otherwise be taken for YuniKorn's."""
