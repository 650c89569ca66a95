"""Corral, kube-scheduler and the API server's limit, side by side on a real control plane."""
