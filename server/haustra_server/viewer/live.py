"""What keeps an open page true while the archive changes under it.

A page sends with each request whose exams it shows. Once an exam is another patient's, or gone,
nothing more is answered to that page, and it loads again. Lesser changes move the pulse's stamp,
and the page then fetches itself and renews its parts that are marked `data-live`.
"""

import re

import sqlalchemy as sa
from flask import g, request
from werkzeug.exceptions import PreconditionFailed

from haustra.catalog.lookup import ExamEntry
from haustra.db.schema import studies
from haustra_server.web.access import may_open
from haustra_server.web.context import archive

_FILED = re.compile(r"([0-9]{1,18})=([0-9]{1,18})")


def filing(*exams: ExamEntry) -> str:
    """The value that the page sends back as `X-Filing`."""
    return " ".join(f"{exam.id}={exam.patient_key}" for exam in exams)


def check_filing() -> None:
    shown = _FILED.findall(request.headers.get("X-Filing", ""))
    if not (shown and g.get("principal") and may_open("exam.show")):
        return
    with archive().database.read() as connection:
        for study_id, patient_key in shown:
            owner = connection.scalar(sa.select(studies.c.patient_id).filter_by(id=int(study_id)))
            if owner != int(patient_key):
                raise PreconditionFailed("The exam has been moved or deleted")


def is_refresh() -> bool:
    """Whether only the page's live parts are wanted."""
    return "refresh" in request.args
