"""Reads from and writes to Kubernetes. It translates and carries, and decides nothing."""
