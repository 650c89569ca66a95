"""The manual's links lead somewhere, and the architecture page names files that exist."""

import re

import pytest

from tests.support.checkout import CHECKOUT

PAGES = sorted(
    page for pattern in ("*.md", "docs/*.md", "examples/*/*.md") for page in CHECKOUT.glob(pattern)
)


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)$", prose(page))
    slugs = [re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings]
    return slugs + re.findall(r'<a id="(.*?)">', prose(page))


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not resolves(page, link)] == []


def test_each_difference_from_yunikorn_has_an_anchor_of_its_own():
    page = CHECKOUT / "docs/migrating.md"
    entries = re.findall(r"(?m)^[-|] (?!Corral \|).*", prose(page))
    assert entries
    assert [each for each in entries if not each[2:].startswith("<a id=")] == []
    assert len(anchors(page)) == len(set(anchors(page)))


def test_the_architecture_names_real_files():
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", prose(CHECKOUT / "docs/architecture.md"))
    assert paths
    roots = (CHECKOUT, CHECKOUT / "src/corral")
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []
