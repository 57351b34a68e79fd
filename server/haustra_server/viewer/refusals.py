"""The connections, objects and requests that the listener turned away."""

from flask import Blueprint, redirect, render_template, url_for
from flask.typing import ResponseReturnValue

from haustra.accounts import Role
from haustra.audit.audit_log import Action
from haustra.pacs import refusal_log
from haustra_server.web.access import allow
from haustra_server.web.auditing import record, unrecorded
from haustra_server.web.context import archive

blueprint = Blueprint("refusals", __name__)


@blueprint.get("/refusals")
@unrecorded
def show() -> str:
    found = refusal_log.recent(archive().database)
    return render_template("refusals.html", refusals=found, most=refusal_log.MOST_KEPT)


@blueprint.post("/refusals/clear")
@allow(Role.ADMIN)
def clear() -> ResponseReturnValue:
    record(Action.CONFIGURE, detail="cleared the list of refusals")
    refusal_log.clear(archive().database)
    return redirect(url_for(".show"), 303)
