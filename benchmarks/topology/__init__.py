"""Placement by topology: its quality beside a peer, and its speed."""
