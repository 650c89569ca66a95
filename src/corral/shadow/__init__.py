"""Judges another scheduler's decisions with an engine that makes none of its own."""
