"""What a search could not look at, so that "no match" is never said of it."""

from collections.abc import Sequence

import sqlalchemy as sa

from haustra.catalog import SERVING, ExamEntry
from haustra.moments import earliest_moment, latest_moment
from haustra.schema import jobs
from haustra_server.viewer.wording import counted


def of_patient(exam: ExamEntry, history: Sequence[ExamEntry], *, earlier: bool) -> list[str]:
    """A sentence for each part of the patient's `history` that is in scope and was left out."""
    in_scope, unordered = history, []
    if earlier:
        in_scope = [other for other in history if _is_before(other, exam)]
        unordered = [
            other
            for other in history
            if other.id != exam.id and not _is_before(other, exam) and not _is_before(exam, other)
        ]
    notes = []
    if pending := sum(other.pending for other in in_scope):
        verb = "is" if pending == 1 else "are"
        notes.append(f"{counted(pending, 'object')} of this patient {verb} still waiting.")
    if failed := sum(other.failed for other in in_scope):
        notes.append(f"{counted(failed, 'object')} of this patient could not be indexed.")
    if unordered and exam.study_date:
        verb = "has" if len(unordered) == 1 else "have"
        notes.append(
            f"{counted(len(unordered), 'exam')} of this patient {verb} no date or time that "
            "tells whether it was earlier. Search among any date."
        )
    return notes


def is_backlog(connection: sa.Connection) -> bool:
    """Whether any object, of any patient, is on its way to being searchable."""
    waiting = sa.select(jobs.c.id).where(
        jobs.c.version_id == SERVING, jobs.c.instance_id.is_not(None), jobs.c.error.is_(None)
    )
    return connection.scalar(waiting.limit(1)) is not None


def _is_before(one: ExamEntry, other: ExamEntry) -> bool:
    ended = latest_moment(one.study_date, one.study_time)
    return ended < earliest_moment(other.study_date, other.study_time)
