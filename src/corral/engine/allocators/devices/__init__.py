"""Devices and shares of GPUs. Start at `devices.py`."""
