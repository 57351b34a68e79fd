"""Research exports, and de-identified search within one."""

from functools import partial

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from haustra.catalog.headers import Procedure
from haustra.errors import ForbiddenError, InvalidInputError, NotFoundError, validated
from haustra.export import listing, projects, selection, snapshot
from haustra.export.cohort import Order, parse_order
from haustra.export.review import Review
from haustra.export.searching import Asked, Finished
from haustra.features.light import LightMode
from haustra_server.api.export_routes import for_admins, for_research
from haustra_server.api.search_routes import uploaded_picture
from haustra_server.viewer.addresses import page_of
from haustra_server.web.auditing import unrecorded
from haustra_server.web.context import archive, principal

_EXPORTS_A_PAGE = 20
_FRAMES_A_PAGE = 60
_REVIEWED_A_PAGE = 20
_RESULTS = 24

blueprint = Blueprint("export_pages", __name__, url_prefix="/exports")


@blueprint.get("")
@for_research
@unrecorded
def show(error: Exception | None = None) -> str:
    who = principal()
    with archive().database.read() as connection:
        fetch = partial(listing.list_exports, connection, who)
        page = page_of(lambda limit, offset: fetch(limit=limit, offset=offset), _EXPORTS_A_PAGE)
        names = [project.name for project in projects.list_projects(connection, who)]
    return render_template(
        "exports.html",
        page=page,
        projects=names,
        trusted=projects.is_trusted(who),
        given=request.values,
        error=error,
        procedures=Procedure,
        lights=LightMode,
    )


@blueprint.post("/count")
@for_research
@unrecorded
def count() -> str:
    counted = selection.count(archive(), principal(), _order())
    return render_template("export_count.html", count=counted)


@blueprint.post("")
@for_research
@unrecorded
def start() -> ResponseReturnValue:
    try:
        snapshot.start(archive(), principal(), _order())
    except (InvalidInputError, ForbiddenError, NotFoundError) as error:
        return show(error), 400
    return redirect(url_for(".show", _anchor="exports"), 303)


@blueprint.post("/<export>/cancel")
@for_research
@unrecorded
def cancel(export: str) -> ResponseReturnValue:
    listing.cancel(archive(), principal(), export)
    return redirect(url_for(".show", _anchor="exports"), 303)


@blueprint.route("/<export>/frames", methods=["GET", "POST"])
@for_research
@unrecorded
def frames(export: str) -> str:
    """All of an export's frames, or those most like the frame `like` or a posted picture."""
    finished = Finished(archive(), principal(), export)
    render = partial(render_template, "export_frames.html", export=finished.export)
    like = request.args.get("like", "").strip().upper()
    if not like and request.method != "POST":
        return render(page=page_of(finished.page, _FRAMES_A_PAGE))
    given = {name: request.values[name] for name in ("mode", "scope") if request.values.get(name)}
    asked = validated(Asked, given | {"k": _RESULTS})
    results = finished.search(like or uploaded_picture(), asked)
    return render(query=like and finished.frame(like), results=results, asked=asked)


@blueprint.get("/<export>/review")
@for_admins
@unrecorded
def review(export: str) -> str:
    """The frames that the cleaner passed, or with `held_back` those that it did not."""
    reviewed = Review(archive(), principal(), export)
    held_back = "held_back" in request.args
    fetch = partial(reviewed.page, held_back=held_back)
    return render_template(
        "export_review.html",
        export=reviewed.export,
        tally=reviewed.tally(),
        page=page_of(fetch, _REVIEWED_A_PAGE, keep=["held_back"]),
        held_back=held_back,
    )


@blueprint.post("/<export>/review/<frame_id>")
@for_admins
@unrecorded
def choose(export: str, frame_id: str) -> str:
    reviewed = Review(archive(), principal(), export)
    frame = reviewed.choose(frame_id, keep=request.form["keep"] == "true")
    return render_template(
        "export_choice.html", export=reviewed.export, frame=frame, tally=reviewed.tally()
    )


@blueprint.post("/<export>/release")
@for_admins
@unrecorded
def release(export: str) -> ResponseReturnValue:
    Review(archive(), principal(), export).release()
    return redirect(url_for(".show", _anchor="exports"), 303)


def _order() -> Order:
    """A form sends each of its fields, so here a blank one was not given."""
    return parse_order({name: value for name, value in request.form.items() if value.strip()})
