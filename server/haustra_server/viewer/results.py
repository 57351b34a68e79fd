"""The results beside a frame, an exam or a dropped picture, as a fragment of a page."""

from flask import Blueprint, render_template, request

from haustra.audit.audit_log import Action
from haustra.catalog import lookup, viewer_queries
from haustra.catalog.headers import AnyFrame, StudyRef
from haustra.catalog.lookup import ExamEntry, FrameKey
from haustra.cleaning import scheduling
from haustra.errors import InvalidInputError, NotIndexedError
from haustra.features.image_files import decode_picture
from haustra.search.engine import Subject
from haustra.search.parameters import parse_parameters
from haustra.search.whole_study import MOST_FRAMES
from haustra_server.viewer import unsearched
from haustra_server.viewer.cards import histology_counts, make_cards
from haustra_server.viewer.shortlist import shortlist
from haustra_server.web.auditing import recorded_as
from haustra_server.web.context import archive

_OPTIONS = "mode", "region", "segment", "paris", "histology"

blueprint = Blueprint("results", __name__)


@blueprint.get("/frames/<frame:frame>/results")
@recorded_as(Action.SEARCH, "by frame")
def of_frame(frame: FrameKey) -> str:
    with archive().database.read() as connection:
        instance = lookup.find_frame(connection, frame)
        exam = lookup.find_study(connection, instance.exam_id)
    return _fragment(AnyFrame(**vars(instance.frame(frame.number))), exam, frame)


@blueprint.get("/exams/<id:exam_id>/results")
@recorded_as(Action.SEARCH, "by exam")
def of_exam(exam_id: int) -> str:
    with archive().database.read() as connection:
        exam = lookup.find_study(connection, exam_id)
    return _fragment(StudyRef(exam_id), exam)


@blueprint.post("/exams/<id:exam_id>/picture/results")
@blueprint.post("/picture/results")
@recorded_as(Action.SEARCH, "by picture")
def of_picture(exam_id: int | None = None) -> str:
    """A picture that is dropped on an exam has that patient's results set apart."""
    if "image" not in request.files:
        raise InvalidInputError("Choose a JPEG or PNG picture")
    rgb = decode_picture(request.files["image"].read())
    with archive().database.read() as connection:
        exam = lookup.find_study(connection, exam_id) if exam_id else None
    return _fragment(rgb, exam, picture=True)


def _fragment(
    subject: Subject, exam: ExamEntry | None, frame: FrameKey | None = None, picture: bool = False
) -> str:
    earlier = not picture and request.values.get("when") != "any"
    with archive().database.read() as connection:
        history = viewer_queries.studies_of_patient(connection, exam.patient_key) if exam else []
        left_out = unsearched.of_patient(connection, exam, history, earlier=earlier) if exam else []
        backlog = unsearched.is_backlog(connection)
    options = {name: request.values.get(name) for name in _OPTIONS}
    try:
        found = shortlist(archive(), subject, options, history, earlier=earlier)
    except NotIndexedError as error:
        return render_template("unsearchable.html", reason=str(error))
    with archive().database.read() as connection:
        cards = make_cards(connection, found, {each.id for each in history}, exam, frame)
    # Workers begin on all of them at once, before the browser asks for the first.
    scheduling.request(archive(), [card.frame for card in cards if not card.own])
    return render_template(
        "results.html",
        exam=exam,
        own=[card for card in cards if card.own],
        others=[card for card in cards if not card.own],
        asked=parse_parameters(options),
        earlier=earlier,
        picture=picture,
        unsearched=left_out,
        backlog=backlog,
        sampled=MOST_FRAMES if isinstance(subject, StudyRef) else None,
        histology_counts=histology_counts,
    )
