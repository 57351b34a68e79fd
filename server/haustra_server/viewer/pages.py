"""Exams, an exam's frames, and a frame with its depth and its results."""

from flask import Blueprint, render_template, request, url_for

from haustra import catalog
from haustra.errors import NotIndexedError
from haustra.records import FrameRef
from haustra.search.engine import search
from haustra.search.parameters import Mode, Scope, parse_parameters
from haustra.search.query import stored_query
from haustra_server.web.context import archive

PAGE = 60

blueprint = Blueprint("viewer", __name__)


@blueprint.get("/")
def exams() -> str:
    text, page = request.args.get("q", ""), _page()
    with archive().database.read() as connection:
        found = catalog.list_exams(connection, text=text, limit=PAGE + 1, offset=page * PAGE)
    return render_template("exams.html", exams=found[:PAGE], page=page, more=len(found) > PAGE)


@blueprint.get("/exams/<int(max=2147483647):exam_id>")
def exam(exam_id: int) -> str:
    page = _page()
    with archive().database.read() as connection:
        entry = catalog.find_exam(connection, exam_id)
        found = catalog.list_instances(
            connection, exam_id=exam_id, limit=PAGE + 1, offset=page * PAGE
        )
    return render_template(
        "exam.html", exam=entry, instances=found[:PAGE], page=page, more=len(found) > PAGE
    )


@blueprint.get("/instances/<uid>/frames/<int:number>")
def frame(uid: str, number: int) -> str:
    given = request.args.to_dict()
    shown = FrameRef(uid, number, given.pop("sha256", None))
    parameters = parse_parameters(given)
    with archive().database.read() as connection:
        instance = catalog.find_frame(connection, shown)
        context = {"frame": shown, "instance": instance, "modes": Mode, "scopes": Scope}
        context["exam"] = catalog.find_exam(connection, instance.exam_id)
        try:
            context["lines"] = stored_query(connection, shown).features.shape.lines.tolist()
        except NotIndexedError as error:
            return render_template("frame.html", **context, notice=str(error))
    return render_template("frame.html", **context, results=search(archive(), shown, parameters))


@blueprint.app_template_global()
def frame_url(endpoint: str, frame: FrameRef) -> str:
    return url_for(endpoint, uid=frame.uid, number=frame.number, sha256=frame.sha256)


@blueprint.app_template_filter()
def day(date: str) -> str:
    return f"{date[:4]}-{date[4:6]}-{date[6:]}" if date else "undated"


@blueprint.app_template_filter()
def person(name: str) -> str:
    family, *others = name.strip("=").partition("=")[0].split("^")
    return ", ".join(filter(None, [family, " ".join(others).strip()])) or "No name"


def _page() -> int:
    return min(max(request.args.get("page", 0, type=int), 0), 1 << 20)
