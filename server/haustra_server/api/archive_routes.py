"""What the archive holds."""

from functools import partial

from flask import Response, send_file
from pydantic import Field, RootModel

from haustra.accounts import Role
from haustra.audit.audit_log import Action
from haustra.catalog import lookup
from haustra.catalog.lookup import ExamEntry, Indexing, InstanceEntry
from haustra.jobs import job_queue
from haustra.lifecycle import failed_objects
from haustra.ops.counts import Status, read_status
from haustra_dicom.objects.outgoing import outgoing_file
from haustra_server.api.common import (
    Choice,
    InstancePath,
    Page,
    Paging,
    api_blueprint,
    as_json,
)
from haustra_server.web.access import allow
from haustra_server.web.auditing import recorded_as, unrecorded
from haustra_server.web.context import archive, principal

blueprint = api_blueprint("archive")


class Counts(RootModel[Status]):
    pass


class Instance(RootModel[InstanceEntry]):
    pass


class Exams(Page[ExamEntry]):
    pass


class Instances(Page[InstanceEntry]):
    pass


class ExamFilter(Paging):
    q: str = Field(
        "",
        max_length=200,
        description="The start of a patient ID or accession number, or words of a name, in any "
        "case; or a whole Study Instance UID.",
    )


class InstanceFilter(Paging):
    study: str | None = Field(None, description="A Study Instance UID.")
    state: Indexing | None = None
    conflict: bool | None = None


@blueprint.get("/status", responses={200: Counts})
@allow(*Role)
@unrecorded
def status() -> Response:
    """Count what is stored, searchable, pending and failed"""
    with archive().database.read() as connection:
        return as_json(Counts(read_status(connection)))


@blueprint.get("/studies", responses={200: Exams})
def studies(query: ExamFilter) -> Response:
    """List exams, newest first"""
    with archive().database.read() as connection:
        return as_json(Exams.of(query, partial(lookup.list_studies, connection, text=query.q)))


@blueprint.get("/instances", responses={200: Instances})
def instances(query: InstanceFilter) -> Response:
    """List instances, with their state and the reason for any failure"""
    with archive().database.read() as connection:
        fetch = partial(
            lookup.list_instances,
            connection,
            study_uid=query.study,
            state=query.state,
            conflict=query.conflict,
        )
        return as_json(Instances.of(query, fetch))


@blueprint.get("/instances/<uid>", responses={200: Instance})
def instance(path: InstancePath, query: Choice) -> Response:
    """Describe an instance"""
    return as_json(Instance(_find(path, query)))


@blueprint.get("/instances/<uid>/file", responses={200: {"content": {"application/dicom": {}}}})
@recorded_as(Action.RETRIEVE, "DICOM file")
def file(path: InstancePath, query: Choice) -> Response:
    """Fetch the DICOM file as it was received, but for an admin's corrections of its patient"""
    sha256 = _find(path, query).sha256
    with outgoing_file(archive(), sha256) as file:  # The answer holds it open after the block.
        response = send_file(file, "application/dicom", True, download_name=f"{sha256}.dcm")
    response.cache_control.no_store = True
    return response


@blueprint.post("/instances/<uid>/retry", responses={200: Instance})
@recorded_as(Action.EDIT, "queued again")
def retry(path: InstancePath, query: Choice) -> Response:
    """Queue a failed instance again"""
    instance_id = _find(path, query).id
    with archive().database.write() as connection:
        job_queue.retry_failed(connection, instance_id)
    archive().waker.wake()
    return as_json(Instance(_find(path, query)))


@blueprint.post("/instances/<uid>/dismiss", responses={204: None})
@unrecorded
def dismiss(path: InstancePath, query: Choice) -> Response:
    """Take a failed instance off the review"""
    failed_objects.dismiss(archive().database, principal(), _find(path, query).id)
    return Response(status=204)


def _find(path: InstancePath, query: Choice) -> InstanceEntry:
    with archive().database.read() as connection:
        return lookup.find_instance(connection, path.uid, query.sha256)
