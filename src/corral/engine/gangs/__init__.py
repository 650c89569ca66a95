"""Pods that start together or not at all. Start at `coordinator.py`."""
