"""Where the generated tables go: between `<!-- NAME -->` and `<!-- end -->` in a page."""

import re

from tests.reference.tables import TABLES
from tests.support.checkout import CHECKOUT

SLOT = re.compile(r"(?s)<!-- ([\w-]+) -->\n.*?<!-- end -->")
PAGES = [
    page for page in sorted(CHECKOUT.glob("docs/*.md")) if SLOT.search(page.read_text("utf-8"))
]


def refreshed(page):
    def fill(slot):
        return f"<!-- {slot[1]} -->\n{TABLES[slot[1]]()}\n\n<!-- end -->"

    return SLOT.sub(fill, page.read_text("utf-8"))
