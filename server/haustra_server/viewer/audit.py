"""The audit trail, for admins."""

from flask import Blueprint, render_template, request

from haustra import trail
from haustra.accounts import Role
from haustra.audit import Action
from haustra_server.viewer.addresses import page_of
from haustra_server.web.access import allow
from haustra_server.web.context import archive, principal

_EVENTS_A_PAGE = 100

blueprint = Blueprint("trail", __name__)


@blueprint.get("/audit")
@allow(Role.ADMIN)
def show() -> str:
    action = request.args.get("action", type=Action)
    page = page_of(
        lambda limit, offset: trail.read(
            archive().database, principal(), trail.Filter(action=action), limit, offset
        ),
        _EVENTS_A_PAGE,
    )
    return render_template("audit.html", page=page, action=action)
