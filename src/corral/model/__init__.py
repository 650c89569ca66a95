"""Immutable values that describe a cluster. They know nothing of JSON or of scheduling."""
