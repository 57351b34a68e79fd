"""Opt-outs from research, for admins. Patients' IDs are posted, so no address holds one."""

from collections.abc import Callable
from functools import partial

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from haustra.accounts import Role
from haustra.audit.audit_log import Action
from haustra.catalog import patient_ids
from haustra.errors import InvalidInputError
from haustra.export import listing, opt_outs, withdrawal
from haustra.export.opt_outs import PatientId, Recorded
from haustra_server.api.opt_out_routes import import_upload
from haustra_server.viewer.addresses import page_of
from haustra_server.web.access import allow
from haustra_server.web.auditing import recorded_as, unrecorded
from haustra_server.web.context import archive, principal

_A_PAGE = 50
_MOST_EXPORTS = 1000

blueprint = Blueprint("opt_out_pages", __name__, url_prefix="/opt-outs")
_listing = recorded_as(Action.LIST, "opt-outs")


@blueprint.get("")
@allow(Role.ADMIN)
@_listing
def show(identifier: str = "", held: list[str] | None = None, **said: object) -> str:
    """`held` names the past exports to describe."""
    with archive().database.read() as connection:
        find = partial(opt_outs.find, connection, identifier)
        page = page_of(lambda limit, offset: find(limit=limit, offset=offset), _A_PAGE)
        past = held and listing.list_exports(connection, principal(), held, limit=_MOST_EXPORTS)
    return render_template("opt_outs.html", page=page, identifier=identifier, past=past, **said)


@blueprint.post("")
@allow(Role.ADMIN)
@_listing
def act() -> ResponseReturnValue:
    """Import a file, record one opt-out, or look a patient up."""
    steps: dict[str, Callable[[], str]] = {"import": _import, "add": _add}
    try:
        return steps.get(request.form.get("step", ""), _look_up)()
    except InvalidInputError as error:
        return show(error=error, typed=request.form.get("patient_id", "")), 400


@blueprint.post("/<id:opt_out_id>/remove")
@allow(Role.ADMIN)
@unrecorded
def remove(opt_out_id: int) -> ResponseReturnValue:
    if not opt_outs.remove(archive().database, principal(), opt_out_id):
        flash("That opt-out was taken back, but another still fits the patient.", "opt-outs")
    return redirect(url_for(".show"), 303)


def _import() -> str:
    imported = import_upload()
    recorded = imported.recorded
    # Of a list in which no line was understood, nothing can be said.
    held = recorded.past_exports if recorded.added or recorded.already_known else None
    return show(held=held, recorded=recorded, problems=imported.problems)


def _add() -> str:
    patient = _patient()
    return _look_up(withdrawal.opt_out(archive(), principal(), [patient]))


def _look_up(recorded: Recorded | None = None) -> str:
    identifier = _patient().identifier
    with archive().database.read() as connection:
        held = opt_outs.exports_that_held(connection, identifier)
        on_file = bool(patient_ids.fitting(connection, identifier))
    return show(identifier, held, recorded=recorded, on_file=on_file)


def _patient() -> PatientId:
    return PatientId.typed(*(request.form.get(name, "") for name in ("patient_id", "issuer")))
