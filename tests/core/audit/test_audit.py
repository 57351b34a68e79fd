"""No route shows a patient unrecorded or to the wrong role, and the trail can be read."""

import csv
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
import sqlalchemy as sa
from flask import render_template_string
from hypothesis import given
from hypothesis import strategies as st

from harness.in_process import clean_all
from harness.lesions import exam, read
from harness.web import TESTER, address_part, bearer, events, identifiers, routes, two_patients
from haustra.accounts import Role
from haustra.audit import audit_log, audit_search
from haustra.audit.audit_log import Action, Actor
from haustra.catalog import lookup
from haustra.db.schema import audit_events, patients
from haustra.errors import UnavailableError
from haustra_server.web_app import create_app

TEXT = re.compile(r"text/|application/(\w+\+)?(json|xml)")


def sweep(archive, app, frames, role):
    """Ask each route about the first patient, and delete last. Yields answers and their events."""
    ours, theirs = frames
    queries = {
        "search.matches": {"other": theirs.SOPInstanceUID},
        "worklist.follow_link": {"accession": ours.AccessionNumber},
    }
    forms = {"/patients/<id:key>": {"sex": "O"}}
    every = routes(app, partial(address_part, ours))
    headers = {"Accept": "*/*"} | (bearer(archive, role) if role else {})
    last = read(archive, last_event)
    for rule, method, path in sorted(every, key=harm):
        sent = {"query_string": queries.get(rule.endpoint), "data": forms.get(rule.rule)}
        answer = app.test_client().open(path, method=method, headers=headers, buffered=True, **sent)
        assert not role or answer.status_code != 401 or rule.rule.startswith("/login")
        before, last = last, read(archive, last_event)
        new = [event for event in newest(archive, 6) if event.id > before] if last > before else []
        yield rule, method, answer, new


def harm(route):
    _, method, path = route
    return method != "GET", bool(re.search("DELETE|delete|merge|move", method + path))


def last_event(connection):
    return connection.scalar(sa.select(sa.func.max(audit_events.c.id)).filter_by(actor="t")) or 0


def newest(archive, count):
    return audit_search.read(archive.database, TESTER, audit_search.Filter(actor="t"), count)


def shows(answer, frame):
    """Whether an answer names the frame's patient, beyond repeating the address."""
    text = answer.data.decode(errors="replace") + str(answer.headers)
    pattern = identifiers(frame)
    return bool({*pattern.findall(text)} - {*pattern.findall(answer.request.url)})


def is_media(answer):
    return answer.status_code < 300 and answer.data and not TEXT.match(answer.mimetype)


@pytest.mark.slow
def test_no_route_shows_a_patient_to_the_wrong_role_unrecorded_or_in_the_log(
    embedded, monkeypatch, caplog
):
    """It walks the URL map, so it covers a new route as it is."""
    frames, app = two_patients(embedded), create_app(embedded)
    clean_all(embedded)
    monkeypatch.setattr(audit_log, "SITTING_SECONDS", 0)
    for package in "haustra", "haustra_dicom", "haustra_server":
        caplog.set_level(logging.DEBUG, package)

    faults, showing = [], set()
    for role in None, Role.RESEARCHER, Role.ADMIN:
        for rule, method, answer, new in sweep(embedded, app, frames, role):
            place = f"{method} {rule}, as {role}"
            shown = {frame.StudyInstanceUID for frame in frames if shows(answer, frame)}
            if is_media(answer):
                shown.add(frames[0].StudyInstanceUID)
            if answer.status_code >= 500:
                faults.append(f"{place}: {answer.status}")
            if shown and role is not Role.ADMIN:
                faults.append(f"{place}: shows a patient")
            recorded = {uid for event in new for uid in event.study_instance_uids}
            if shown - recorded and Action.READ_AUDIT not in {event.action for event in new}:
                faults.append(f"{place}: shows an exam that no event names")
            changed = method != "GET" and answer.status_code in (201, 202, 204, 303)
            if changed and not new:
                faults.append(f"{place}: no event")
            if any(identifiers(frame).search(e.detail) for frame in frames for e in new):
                faults.append(f"{place}: an event's detail names a patient")
            showing |= {rule.rule} if shown else set()

    assert not faults, "\n".join(faults)
    assert len(showing) > 20 and "/api/v1/studies 200" in caplog.text
    assert not any(identifiers(frame).search(caplog.text) for frame in frames)


def test_a_new_route_is_closed_and_recorded_without_a_word_and_even_in_a_refusal(embedded):
    def route(status):
        with embedded.database.read() as connection:
            exams = lookup.list_studies(connection, limit=9)
        return render_template_string("{{ exams }}", exams=exams), status

    uid, app = exam(embedded, "A1").study_instance_uid, create_app(embedded)
    app.add_url_rule("/new/<int:status>", "new", route)
    for role, status in (Role.RESEARCHER, 200), (Role.CLINICIAN, 200), (Role.ADMIN, 400):
        app.test_client().get(f"/new/{status}", headers=bearer(embedded, role))
    assert [(e.role, e.action, e.study_instance_uids) for e in events(embedded)] == [
        ("researcher", "denied", []),
        ("clinician", "view", [uid]),
        ("admin", "view", [uid]),
    ]


def test_a_change_that_is_refused_or_changes_nothing_records_what_it_shows(embedded, monkeypatch):
    monkeypatch.setattr(audit_log, "SITTING_SECONDS", 0)
    uid = exam(embedded, "A1", "Quixley").study_instance_uid
    client, headers = create_app(embedded).test_client(), bearer(embedded)
    assert "Quixley" in client.patch("/api/v1/patients/1", json={}, headers=headers).text
    assert "Quixley" in client.post("/patients/1/delete", data={"objects": 9}, headers=headers).text
    assert [(e.action, e.study_instance_uids) for e in events(embedded)] == [("view", [uid])] * 2


def test_nothing_is_shown_when_the_event_cannot_be_stored(embedded, monkeypatch):
    @contextmanager
    def full(lock=None):
        raise UnavailableError("The disk is full")
        yield

    exam(embedded, "A1", "Quixley")
    client, headers = create_app(embedded).test_client(), bearer(embedded)
    monkeypatch.setattr(embedded.database, "write", full)
    for path in "/", "/api/v1/studies":
        answer = client.get(path, headers=headers)
        assert answer.status_code == 503 and "Quixley" not in answer.text
    assert client.get("/api/v1/status", headers=headers).status_code == 200


def test_an_admin_filters_the_trail_also_by_a_patient_who_was_deleted(archive):
    gone, kept = (exam(archive, name, name).study_instance_uid for name in ("P1", "P2"))
    record = partial(audit_log.record, archive.database)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: record(Actor("Ada"), Action.VIEW, [gone]), range(4)))
    for _ in range(2):
        record(audit_log.peer("PACS"), Action.SEARCH, [kept, gone, kept])
    record(Actor("Ada"), Action.DELETE, [gone])
    with archive.database.write() as connection:
        connection.execute(patients.delete().filter_by(identifier="P1"))
    client, headers = create_app(archive).test_client(), bearer(archive)

    def found(**wanted):
        items = client.get("/api/v1/audit", query_string=wanted, headers=headers).json["items"]
        return [(e["action"], e["study_instance_uids"]) for e in items if e["actor"] != "t"]

    both = [("search", [kept, gone])] * 2
    assert found() == [("delete", [gone]), *both, ("view", [gone])], "only views are folded"
    assert found(patient=" p1") == [(action, [gone]) for action, _ in found()]
    assert found(study=kept) == [("search", [kept])] * 2
    assert found(actor="pacs") == found(action="search") == both
    later = (datetime.now(UTC) + timedelta(days=2)).date()
    assert found(since=later) == [] and found(until=later) == found()
    page = client.get("/audit?patient=P2", headers=headers).text
    assert kept in page and gone not in page
    readings = events(archive, action="read-audit", actor="t")
    assert [event.study_instance_uids for event in readings] == [[], [gone], [kept]]


def test_the_spreadsheet_has_every_exam_of_every_event(embedded, monkeypatch):
    monkeypatch.setattr(audit_search, "_BATCH", 2)
    uids = [f"1.2.{n}" for n in range(150)]
    for name in "=1+1", "Zoë", 'a,"b"':
        audit_log.record(embedded.database, audit_log.peer(name), Action.QUERY, uids)
    client = create_app(embedded).test_client()
    answer = client.get("/api/v1/audit.csv?action=query", headers=bearer(embedded))
    rows = csv.DictReader(answer.data.decode("utf-8-sig").splitlines())
    assert sorted((row["actor"], row["study_instance_uid"]) for row in rows) == sorted(
        (name, uid) for name in ("'=1+1", "Zoë", 'a,"b"') for uid in uids
    )


@given(st.text('=+-@;\t\n" a\N{FULLWIDTH EQUALS SIGN}'))
def test_no_cell_becomes_a_formula_wherever_a_spreadsheet_splits_it(text):
    inert = audit_search._inert(text)
    assert inert.replace("'", "") == text
    for cell in re.split(r"[;\t\n]", inert):
        assert cell.lstrip('" ')[:1] in ("", "'", "a")
