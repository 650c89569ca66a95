"""Rewrites the manual's generated tables. `make docs` runs it."""

from tests.reference.pages import PAGES, refreshed

for page in PAGES:
    page.write_text(refreshed(page), encoding="utf-8")
