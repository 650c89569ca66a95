"""The web UI: static files that read /api/v1, and the routes that serve them."""
