"""Frames that may be filed under the wrong patient."""

from flask import Response, g
from pydantic import BaseModel, Field

from haustra import misfiles
from haustra.misfiles import Misfile
from haustra_server.api.common import Page, Paging, api_blueprint, as_json, next_page
from haustra_server.web.context import archive

blueprint = api_blueprint("misfiles")


class Misfiles(Page[Misfile]):
    pass


class MisfilePath(BaseModel):
    id: int = Field(lt=1 << 63)


@blueprint.get("/misfiles", responses={200: Misfiles})
def open_flags(query: Paging) -> Response:
    """List pairs of frames that show one scene under two patients, oldest first"""
    with archive().database.read() as connection:
        found = misfiles.open_misfiles(connection, query.limit + 1, query.offset)
    return as_json(Misfiles(items=found[: query.limit], next=next_page(query, found)))


@blueprint.post("/misfiles/<int:id>/dismiss", responses={204: None})
def dismiss(path: MisfilePath) -> Response:
    """Close a flag that has been reviewed. Neither frame is moved"""
    with archive().database.write() as connection:
        misfiles.dismiss(connection, path.id, g.principal.name)
    return Response(status=204)
