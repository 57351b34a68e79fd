"""Frames that may be filed under the wrong patient."""

from functools import partial

from flask import Response
from pydantic import BaseModel, Field

from haustra import misfiles
from haustra.misfiles import Misfile
from haustra_server.api.common import Page, Paging, api_blueprint, as_json
from haustra_server.web.auditing import editing
from haustra_server.web.context import archive, principal

blueprint = api_blueprint("misfiles")


class Misfiles(Page[Misfile]):
    pass


class MisfilePath(BaseModel):
    id: int = Field(lt=1 << 63)


@blueprint.get("/misfiles", responses={200: Misfiles})
def open_flags(query: Paging) -> Response:
    """List pairs of frames that show one scene under two patients, oldest first"""
    with archive().database.read() as connection:
        return as_json(Misfiles.of(query, partial(misfiles.open_misfiles, connection)))


@blueprint.post("/misfiles/<int:id>/dismiss", responses={204: None})
def dismiss(path: MisfilePath) -> Response:
    """Close a flag that has been reviewed. Neither frame is moved"""
    with editing(f"dismissed misfile {path.id}") as connection:
        misfiles.dismiss(connection, path.id, principal().name)
    return Response(status=204)
