"""The web application in the test's process, and a web server alone in another."""

import re
import subprocess
import sys
from contextlib import contextmanager

from haustra import accounts, audit, trail
from haustra.accounts import Kind, Principal, Role
from haustra.archive import Archive
from haustra_server.web.app import create_app
from tests.harness.processes import is_listening, wait_until

PASSWORD = "a long enough password"
TESTER = audit.system("test")

_WEB_SERVER = """
from haustra.logs import configure_logging
from haustra.settings import Settings
from haustra_server.parts import web_server
configure_logging(Settings())
web_server(Settings(), lambda: None)
"""


def app_with(archive, **settings):
    """Another web process of the archive, with other settings."""
    opened = Archive(archive.settings.model_copy(update=settings))
    opened.database = archive.database
    return create_app(opened)


def bearer(archive, role=Role.ADMIN, kind=Kind.API, seconds=None):
    token = accounts.issue_token(archive.database, Principal("t", role), kind, seconds)
    return {"Authorization": f"Bearer {token}"}


def add_user(archive, name="doctor", role=Role.CLINICIAN):
    accounts.add_user(archive.database, TESTER, name, role, PASSWORD)


def csrf_token(client, page="/login"):
    return re.search(r'name="csrf_token" value="([^"]+)"', client.get(page).text)[1]


def submit(client, path, **form):
    return client.post(path, data=form | {"csrf_token": csrf_token(client)})


def log_in(client, name="doctor", password=PASSWORD, path="/login"):
    return submit(client, path, name=name, password=password)


def events(archive, **wanted):
    """Oldest first, without the test's own reading of them."""
    found = trail.read(archive.database, TESTER, trail.Filter(**wanted), 1000)
    return [one for one in found[::-1] if (one.actor, one.action) != ("test", "read-audit")]


def routes(app, value=lambda rule, name: "1"):
    """Each rule and method, with an address whose parts `value` gives."""
    for rule in sorted(app.url_map.iter_rules(), key=lambda rule: (rule.rule, rule.endpoint)):
        parts = {name: str(value(rule, name)) for name in rule.arguments}
        path = re.sub(r"<(?:[^>]+:)?(\w+)>", r"{\1}", rule.rule).format(**parts)
        for method in sorted(rule.methods - {"HEAD", "OPTIONS"}):
            yield rule, method, path


@contextmanager
def web_server(deployment):
    """gunicorn as `haustra serve` runs it, without the other parts. Yields its process."""
    with (deployment.folder / "haustra.log").open("a") as log:
        command = [sys.executable, "-c", _WEB_SERVER]
        process = subprocess.Popen(command, env=deployment.environment, stdout=log, stderr=log)
    try:
        wait_until(lambda: process.poll() or is_listening(deployment.http_port), "it listens")
        assert process.poll() is None, deployment.log
        yield process
    finally:
        process.terminate()
        process.wait(120)
