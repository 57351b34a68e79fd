"""The manual's links lead somewhere."""

import re
from urllib.parse import urlsplit

from markdown_it import MarkdownIt

from harness import ROOT
from harness.performance_page import PAGE, TIMED, title_and_method

MARKDOWN = MarkdownIt().enable("table")


def headings(page):
    if page == PAGE:  # `make bench` takes its titles from the scripts.
        return [title_and_method(name)[0] for name in TIMED]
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
    if not (target == PAGE or target.exists()):
        return False
    return not link.fragment or link.fragment in anchors(target)


def test_every_relative_link_resolves():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    links = [(page, link) for page in pages for link in relative_links(page)]
    assert links
    assert [(page.name, link.geturl()) for page, link in links if not resolves(page, link)] == []
