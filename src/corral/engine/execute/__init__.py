"""Turning plans into writes, and following those up."""
