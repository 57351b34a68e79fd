"""Chromium, logged in to a deployment."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from haustra import accounts
from haustra.accounts import Principal, Role, TokenKind

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "The viewer's tests need chromium on PATH"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=_QUIET) as browser,
    ):
        yield browser


def log_in(context, deployment, name="doctor"):
    link = accounts.issue_token(
        deployment.archive.database, Principal(name, Role.ADMIN), TokenKind.LINK
    )
    assert context.request.get(f"{deployment.url}/login/{link}").ok
