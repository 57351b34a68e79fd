"""The web application in the test's process, and a web server alone in another."""

import re
import subprocess
import sys
from contextlib import contextmanager
from threading import Thread

from werkzeug.serving import make_server

from harness.clinic import mark
from harness.in_process import indexed
from harness.objects import image, rendered
from harness.processes import is_listening, wait_until
from haustra import accounts
from haustra.accounts import Principal, Role, TokenKind
from haustra.archive import Archive
from haustra.audit import audit_log, audit_search
from haustra_server.web_app import create_app

PASSWORD = "a long enough password"
TESTER = audit_log.system("test")

_WEB_SERVER = """
from haustra.logs import configure_logging
from haustra.settings import Settings
from haustra_server.runtime.processes import web_server
configure_logging(Settings())
web_server(Settings(), lambda: None)
"""


def app_with(archive, **settings):
    """Another web process of the archive, with other settings."""
    opened = Archive(archive.settings.model_copy(update=settings))
    opened.database = archive.database
    return create_app(opened)


def bearer(archive, role=Role.ADMIN, kind=TokenKind.API, seconds=None):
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
    found = audit_search.read(archive.database, TESTER, audit_search.Filter(**wanted), 1000)
    return [one for one in found[::-1] if (one.actor, one.action) != ("test", "read-audit")]


def two_patients(archive):
    """Index an exam of each, and return the frames. The first has the id 1 in every table."""
    frames = [
        image(
            rendered(0, visit),
            name,
            PatientName=f"{name}^Zed",
            PatientID=f"ID-{name.upper()}",
            PatientBirthDate=f"195{visit}1112",
            AccessionNumber=f"ACC-{name}",
            StudyDate=f"202{5 - visit}0101",
        )
        for visit, name in enumerate(["Quixley", "Vorpal"])
    ]
    indexed(archive, *frames)
    for frame in frames:
        mark(archive, frame, segment="sigmoid", note=f"Call {frame.PatientName.family_name}")
    return frames


def identifiers(frame):
    """What names the patient of one of `two_patients`' frames, as a pattern."""
    born = frame.PatientBirthDate
    uids = frame.StudyInstanceUID, frame.SeriesInstanceUID, frame.SOPInstanceUID
    words = frame.PatientName.family_name, born, f"{born[:4]}-{born[4:6]}-{born[6:]}", *uids
    return re.compile("|".join(rf"(?<![\d.]){re.escape(word)}" for word in words), re.IGNORECASE)


def address_part(frame, rule, name):
    """The value that makes a part of a route's address name the first of `two_patients`."""
    if name == "uid":
        return frame.StudyInstanceUID if "/studies/" in str(rule) else frame.SOPInstanceUID
    if name == "tag":
        return "7FE00010"
    return frame.get(name, 2 if name in ("b", "into", "to") else 1)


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


@contextmanager
def served(app):
    """An application on a real port, from a thread of this process. Yields its address."""
    server = make_server("127.0.0.1", 0, app, threaded=True)
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
