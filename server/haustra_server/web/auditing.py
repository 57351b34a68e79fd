"""Recording requests in the audit trail, in such a way that no route can forget it.

Every successful request is recorded before its answer leaves, with the studies that its address
names and those of the records that it put into a template or into JSON. A refusal is recorded if
it shows such records, as a form does that comes back with an error. A route may name the action
with `recorded_as`, write its own event with `record`, or be marked `unrecorded`.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from flask import Flask, before_render_template, g, request
from werkzeug import Response

from haustra.audit import audit_log
from haustra.audit.audit_log import Action
from haustra.audit.studies_accessed import studies_in
from haustra_server.web.access import View, marked, marking
from haustra_server.web.context import archive, principal
from haustra_server.web.error_responses import answer_failure


def install(app: Flask) -> None:
    app.after_request(_record_the_request)
    before_render_template.connect(_note_context, app)


def record(action: Action, study_uids: Iterable[str] = (), detail: str = "") -> None:
    """`audit_log.record`, for whoever made this request."""
    audit_log.record(archive().database, principal(), action, study_uids, detail)
    g.recorded = True


def recorded_as(action: Action, detail: str = "") -> Callable[[View], View]:
    return marking(event=(action, detail))


def unrecorded(view: View) -> View:
    """Mark a route that shows nothing of any patient, or whose work records its own event."""
    return marking(unrecorded=True)(view)


def shown(records: object) -> None:
    """Note records that this request's answer holds."""
    g.setdefault("shown", []).append(records)


@contextmanager
def editing(detail: str, *records: object) -> Iterator[sa.Connection]:
    """A transaction that holds both a change and its event."""
    with archive().database.write() as connection:
        study_uids = studies_in(connection, _addressed(), *records)
        yield connection
        audit_log.record_in(connection, principal(), Action.EDIT, study_uids, detail)
    g.recorded = True


def _note_context(_: Flask, context: dict[str, Any], **__: object) -> None:
    shown([value for name, value in context.items() if name not in ("session", "config")])


def _record_the_request(response: Response) -> Response:
    refused = response.status_code >= 400
    # Work that was refused has recorded nothing, and its form may come back with the patient.
    recorded = g.get("recorded") or (marked("unrecorded") and not refused)
    exempt = recorded or request.method == "OPTIONS"
    if exempt or not g.get("principal") or response.status_code >= 500:
        return response
    try:
        with archive().database.read() as connection:
            study_uids = studies_in(connection, None if refused else _addressed(), g.get("shown"))
        if not refused:
            action, detail = marked("event") or _usual_event(bool(study_uids))
            record(action, study_uids, detail)
        elif study_uids:
            record(Action.VIEW, study_uids)
    except Exception as error:
        response.close()
        return answer_failure(error)
    return response


def _usual_event(of_studies: bool) -> tuple[Action, str]:
    if request.method not in ("GET", "HEAD"):
        return Action.EDIT, f"{request.method} {request.url_rule}"
    if request.view_args:
        return Action.VIEW, "" if of_studies else str(request.url_rule)
    return Action.LIST, str(request.url_rule)


def _addressed() -> dict[str, Any]:
    """The address's parts, under the names that `studies_in` knows."""
    parts = dict(request.view_args or {})
    if uid := parts.pop("uid", None):
        if "/studies/<uid>" in str(request.url_rule):
            parts["study_instance_uid"] = uid
        elif sha256 := request.args.get("sha256"):
            parts["sha256"] = sha256.lower()
        else:
            parts["sop_instance_uid"] = uid
    return parts
