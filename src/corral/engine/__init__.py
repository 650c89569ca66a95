"""Every scheduling decision: synchronous, deterministic and free of I/O. Start at `engine.py`."""
