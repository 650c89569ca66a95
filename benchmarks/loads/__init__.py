"""The engine on a busy cluster."""
