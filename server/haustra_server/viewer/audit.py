"""The audit trail, for admins."""

from functools import partial

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from haustra.accounts import Role
from haustra.audit import audit_search, patient_studies
from haustra.audit.audit_log import Action
from haustra.errors import NotFoundError, validated
from haustra_server.viewer.addresses import page_of
from haustra_server.web.access import allow
from haustra_server.web.auditing import unrecorded
from haustra_server.web.context import archive, principal

_EVENTS_A_PAGE = 100
_EXAMS_AN_EVENT = 30
_WORDS = {
    Action.VIEW: "Viewed",
    Action.OPEN_CASE: "Opened another patient's case",
    Action.LIST: "Listed",
    Action.SEARCH: "Searched",
    Action.QUERY: "Queried",
    Action.RETRIEVE: "Retrieved",
    Action.SEND: "Sent",
    Action.PULL: "Pulled",
    Action.IMPORT: "Imported",
    Action.EXPORT: "Exported",
    Action.DOWNLOAD: "Downloaded",
    Action.EDIT: "Edited",
    Action.DELETE: "Deleted",
    Action.REJECT: "Rejected",
    Action.MERGE: "Merged",
    Action.CORRECT: "Corrected",
    Action.OPT_OUT: "Changed an opt-out",
    Action.BACKUP: "Backed up",
    Action.RESTORE: "Restored",
    Action.CONFIGURE: "Configured",
    Action.ACCOUNT: "Changed an account",
    Action.LOG_IN: "Logged in",
    Action.FAILED_LOG_IN: "Failed to log in",
    Action.LOG_OUT: "Logged out",
    Action.DENIED: "Was refused",
    Action.READ_AUDIT: "Read the audit trail",
}

blueprint = Blueprint("trail", __name__)


@blueprint.get("/audit")
@allow(Role.ADMIN)
@unrecorded
def show() -> ResponseReturnValue:
    given = {
        name: text for name in audit_search.Filter.model_fields if (text := request.args.get(name))
    }
    wanted = validated(audit_search.Filter, given)
    read = partial(
        audit_search.read, archive().database, principal(), wanted, most_exams=_EXAMS_AN_EVENT
    )
    words = {action: _WORDS.get(action, action) for action in Action}
    render = partial(render_template, "audit.html", given=given, words=words)
    try:
        page = page_of(read, _EVENTS_A_PAGE, keep=given)
    except NotFoundError as error:
        return render(error=error), 404
    except audit_search.SeveralPatientsError as error:
        return render(choices=error.patients)
    with archive().database.read() as connection:
        patients = patient_studies.find(connection, wanted.patient, wanted.patient_key)
    return render(page=page, patients=patients)
