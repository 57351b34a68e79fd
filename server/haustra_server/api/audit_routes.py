"""The audit trail."""

from flask import Response

from haustra import trail
from haustra.accounts import Role
from haustra_server.api.common import Page, Paging, api_blueprint, as_json, next_page
from haustra_server.web.access import allow
from haustra_server.web.context import archive, principal

blueprint = api_blueprint("audit")


class Events(Page[trail.Event]):
    pass


class EventFilter(Paging, trail.Filter):
    pass


@blueprint.get("/audit", responses={200: Events})
@allow(Role.ADMIN)
def events(query: EventFilter) -> Response:
    """List the audit trail, newest first

    For admins. Reading the trail is itself recorded.
    """
    found = trail.read(archive().database, principal(), query, query.limit + 1, query.offset)
    return as_json(Events(items=found[: query.limit], next=next_page(query, found)))
