"""The audit trail."""

from functools import partial

from flask import Response

from haustra.accounts import Role
from haustra.audit import audit_search
from haustra_server.api.common import Page, Paging, Strict, api_blueprint, as_json
from haustra_server.web.access import allow
from haustra_server.web.auditing import unrecorded
from haustra_server.web.context import archive, principal

blueprint = api_blueprint("audit")


class Events(Page[audit_search.Event]):
    pass


class EventFilter(Strict, audit_search.Filter):
    pass


class EventPage(Paging, audit_search.Filter):
    pass


@blueprint.get("/audit", responses={200: Events})
@allow(Role.ADMIN)
@unrecorded
def events(query: EventPage) -> Response:
    """List the audit trail, newest first

    For admins. Each event lists up to 100 of its exams. Reading the trail is itself recorded.
    A patient ID that nobody has or had is 404. One that fits several is 400, which names the keys.
    """
    return as_json(
        Events.of(query, partial(audit_search.read, archive().database, principal(), query))
    )


@blueprint.get("/audit.csv", responses={200: {"content": {"text/csv": {}}}})
@allow(Role.ADMIN)
@unrecorded
def spreadsheet(query: EventFilter) -> Response:
    """Fetch the audit trail as CSV, with a row for each exam of each event"""
    return Response(
        audit_search.as_csv(archive().database, principal(), query),
        mimetype="text/csv",
        headers={"Content-Disposition": "attachment; filename=audit.csv"},
    )
