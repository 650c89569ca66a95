"""Turns reasons into figures, remedies and sentences. Asking changes nothing."""
