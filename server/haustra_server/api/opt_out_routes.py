"""Opt-outs from research, for admins."""

from functools import partial

from flask import Response, request
from flask_openapi3.models.file import FileStorage
from pydantic import BaseModel, Field

from haustra.accounts import Role
from haustra.catalog.patient_ids import MAX_LENGTH
from haustra.errors import InvalidInputError
from haustra.export import listing, opt_outs, withdrawal
from haustra.export.listing import Export
from haustra.export.opt_out_file import read_opt_outs
from haustra.export.opt_outs import OptOut, PatientId, Recorded
from haustra.spreadsheets.sheets import MAX_BYTES
from haustra_server.api.common import Form, Page, Paging, Strict, api_blueprint, as_json
from haustra_server.web.access import allow
from haustra_server.web.auditing import unrecorded
from haustra_server.web.context import archive, principal

blueprint = api_blueprint("opt_outs")


class OptOuts(Page[OptOut]):
    pass


class NewOptOut(Strict):
    patient_id: str
    issuer: str = Field("", description="Without it, the ID counts under any issuer.")


class OptOutFile(Form):
    file: FileStorage = Field(description="A CSV or XLSX file. Every row is an opt-out.")
    issuer: str = Field("", description="For the rows that name none.")
    column: str = Field("", description="The heading of the IDs, if it is unusual.")
    encoding: str = Field("", description="Of a CSV file, if its letters come out wrong.")


class OptOutsRecorded(BaseModel):
    recorded: Recorded
    problems: list[str] = Field([], description="The file's rows that were not recorded.")


class OptOutPath(BaseModel):
    id: int


class PatientExports(Paging):
    patient_id: str = Field(max_length=MAX_LENGTH)


class PastExports(Page[Export]):
    pass


@blueprint.get("/opt-outs", responses={200: OptOuts})
@allow(Role.ADMIN)
def list_opt_outs(query: Paging) -> Response:
    """List the opt-outs, newest first, each with the past exports that held the patient"""
    with archive().database.read() as connection:
        return as_json(OptOuts.of(query, partial(opt_outs.find, connection)))


@blueprint.post("/opt-outs", responses={200: OptOutsRecorded})
@allow(Role.ADMIN)
@unrecorded
def add(body: NewOptOut) -> Response:
    """Record an opt-out. Exports on the server that hold the patient are withdrawn"""
    patient = PatientId.typed(body.patient_id, body.issuer)
    return as_json(OptOutsRecorded(recorded=withdrawal.opt_out(archive(), principal(), [patient])))


@blueprint.post("/opt-outs/import", responses={200: OptOutsRecorded})
@allow(Role.ADMIN)
@unrecorded
def import_file(form: OptOutFile) -> Response:
    """Record the opt-outs of a CSV or XLSX file"""
    return as_json(import_upload())


@blueprint.delete("/opt-outs/<int:id>", responses={204: None})
@allow(Role.ADMIN)
@unrecorded
def remove(path: OptOutPath) -> Response:
    """Take an opt-out back"""
    opt_outs.remove(archive().database, principal(), path.id)
    return Response(status=204)


@blueprint.get("/opt-outs/exports", responses={200: PastExports})
@allow(Role.ADMIN)
def past_exports(query: PatientExports) -> Response:
    """List the past exports that held a patient, who need not have opted out"""
    with archive().database.read() as connection:
        names = opt_outs.exports_that_held(connection, query.patient_id)
        fetch = partial(listing.list_exports, connection, principal(), names)
        return as_json(PastExports.of(query, fetch))


def import_upload() -> OptOutsRecorded:
    """Record the opt-outs in the request's form."""
    if "file" not in request.files:
        raise InvalidInputError("file: choose a CSV or XLSX file")
    options = (request.form.get(name, "").strip() for name in ("issuer", "column", "encoding"))
    data = request.files["file"].read(MAX_BYTES + 1)
    listed = read_opt_outs(archive().database, data, *options)
    recorded = withdrawal.opt_out(archive(), principal(), listed.patients)
    return OptOutsRecorded(recorded=recorded, problems=listed.problems)
