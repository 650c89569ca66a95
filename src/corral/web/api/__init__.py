"""Corral's own API, below /api/v1. `routes.py` lists it, and `replies.py` has its types."""
