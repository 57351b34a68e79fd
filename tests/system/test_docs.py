"""What `make docs` does not check: the pages outside the site, and the guides' length."""

import re
from urllib.parse import urlsplit

from markdown_it import MarkdownIt

from harness import ROOT

MARKDOWN = MarkdownIt().enable("table")


def headings(page):
    tokens = MARKDOWN.parse(page.read_text())
    return [tokens[at + 1].content for at, t in enumerate(tokens) if t.type == "heading_open"]


def anchors(page):
    """As GitHub makes them."""
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings(page)}


def relative_links(page):
    inline = [child for token in MARKDOWN.parse(page.read_text()) for child in token.children or ()]
    links = [urlsplit(link) for t in inline if (link := t.attrGet("href") or t.attrGet("src"))]
    return [link for link in links if not link.scheme]


def resolves(page, link):
    target = (page.parent / link.path).resolve() if link.path else page
    if not target.exists():
        return False
    return not link.fragment or link.fragment in anchors(target)


def test_the_links_of_the_readme_and_the_changelog_resolve():
    links = [(page, link) for page in ROOT.glob("*.md") for link in relative_links(page)]
    assert links
    assert [(page.name, link.geturl()) for page, link in links if not resolves(page, link)] == []


def test_the_guides_stay_under_12000_words():
    readers = "clinician", "researcher", "administrator"
    pages = [page for reader in readers for page in (ROOT / "docs" / reader).glob("*.md")]
    assert pages
    assert sum(len(page.read_text().split()) for page in pages) < 12_000
