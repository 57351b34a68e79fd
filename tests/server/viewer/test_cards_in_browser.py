"""What a card shows in Chromium while its picture is not yet cleaned."""

import pytest
from playwright.sync_api import expect

from harness.browser import chromium
from harness.clinic import Clinic, key
from harness.in_process import drain, indexed
from harness.web import served
from haustra import accounts
from haustra.accounts import Principal, Role, TokenKind
from haustra.jobs import heartbeats
from haustra_server.web_app import create_app

pytestmark = pytest.mark.slow

PATIENCE_MS = 120_000
"""Only ends a test that would hang."""
OWN, OTHER = (f"[data-group={name}] .card > .thumb" for name in ("own", "others"))


def words_over(thumbnail):
    return thumbnail.evaluate("(one) => getComputedStyle(one, '::after').content")


def test_a_strangers_card_has_a_placeholder_until_its_picture_is_clean(embedded, monkeypatch):
    clinic = Clinic.make()
    indexed(embedded, *clinic.prior, *clinic.stranger, *clinic.today)
    workers = []
    monkeypatch.setattr(heartbeats, "alive", lambda _: workers)
    link = accounts.issue_token(
        embedded.database, Principal("doctor", Role.CLINICIAN), TokenKind.LINK
    )
    with served(create_app(embedded)) as url, chromium() as browser:
        page = browser.new_page(base_url=url)
        page.goto(f"/login/{link}")
        own, other = page.locator(OWN).first, page.locator(OTHER).first
        address = f"/frames/{key(embedded, clinic.today[1])}"

        page.goto(address)
        expect(other).to_contain_class("broken", timeout=PATIENCE_MS)
        assert words_over(other) == '"Not shown"'

        workers.append(heartbeats.WorkerState("busy", "cpu", None, None))
        page.goto(address, wait_until="domcontentloaded")
        expect(own).to_contain_class("loaded", timeout=PATIENCE_MS)
        assert (words_over(own), words_over(other)) == ("none", '"Hiding names…"')
        drain(embedded)
        expect(other).to_contain_class("loaded", timeout=PATIENCE_MS)
        assert words_over(other) == "none"
