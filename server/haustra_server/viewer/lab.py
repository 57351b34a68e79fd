"""Importing the pathology lab's file. The browser sends it twice, so the server never keeps it."""

from flask import Blueprint, render_template, request

from haustra import pathology
from haustra.audit.audit_log import Action
from haustra.errors import InvalidInputError, validated
from haustra.pathology import Column, Options, Outcome
from haustra_server.web.auditing import recorded_as, unrecorded
from haustra_server.web.context import archive, principal

blueprint = Blueprint("lab", __name__, url_prefix="/pathology")


@blueprint.get("")
@unrecorded
def show() -> str:
    return render_template("lab.html", columns=Column)


@blueprint.post("")
@recorded_as(Action.LIST, "pathology preview")
def plan() -> str:
    """A preview, or with a preview's token, the import."""
    if "file" not in request.files:
        raise InvalidInputError("Choose a CSV or XLSX file")
    data, options = request.files["file"].read(pathology.MAX_BYTES + 1), _options()
    if token := request.form.get("token"):
        made = pathology.apply(archive(), data, token, options, by=principal())
    else:
        made = pathology.preview(archive(), data, options)
    rows = sorted(
        made.rows, key=lambda row: (not row.outcome.needs_attention, row.outcome != Outcome.RECORD)
    )
    return render_template("lab_plan.html", plan=made, rows=rows, applied=bool(token))


def _options() -> Options:
    given = {name: request.form[name] for name in Options.model_fields if name in request.form}
    named = [f"{c}={heading}" for c in Column if (heading := request.form.get(f"heading-{c}"))]
    return validated(Options, given | {"columns": named})
